// Expands feature templates over columns of tokens into rows of attribute numbers.
//
// Each distinct value of a column is looked up in the model's table once. After that a template's
// key is a tuple of integers, and finding its attribute is one probe of a hash table (see
// key_table.hpp). Tokens go in blocks, template by template, so that the probes' cache misses
// overlap.
#pragma once

#include <numeric>

#include "features/key_table.hpp"
#include "features/token_column.hpp"

namespace loglin {

// A value that templates read: that of one column, at an offset from the current token, from the
// first token of its sequence, or from the place after the last.
struct Reference {
  enum Anchor { kToken, kStart, kEnd };
  Index column, offset;
  Anchor anchor;
};

struct Template {
  enum Where { kEverywhere, kFirst, kLast };
  Index format;                   // its number in the key table
  std::vector<Index> references;  // one for each value of the format
  Where where;
};

struct TemplateSet {
  std::vector<Reference> references;  // each is read once, however many templates use it
  std::vector<Template> templates;
};

// A workspace, which may serve one call after another as the columns are filled again.
class Expansion {
 public:
  Expansion(const TemplateSet& set, std::vector<const TokenColumn*> columns)
      : set_(set),
        columns_(std::move(columns)),
        model_ids_(columns_.size()),
        tabulated_(set.templates.size()) {}

  // Sequence s holds the tokens from starts[s] to starts[s + 1]. Writes an offset for each token
  // and one more, and at most one attribute for each token and template. Attributes that the table
  // lacks are added if `grow`, and dropped otherwise.
  void run(KeyTable& table, bool grow, const Index* starts, Index n_sequences, Index* offsets,
           std::int32_t* ids, Threads threads) {
    starts_ = starts, n_sequences_ = n_sequences, n_tokens_ = starts[n_sequences];
    const Index n_templates = set_.templates.size();
    threads = threads.for_work(10.0 * n_tokens_ * n_templates);
    while (blocks_.size() < static_cast<std::size_t>(threads.count)) blocks_.emplace_back(set_);
    look_up_values(table, grow);
    if (grow) add_attributes(table, threads);
    for (std::vector<std::int32_t>& attributes : tabulated_) attributes.clear();
    if (n_tokens_ > kBlock) {
      for_each_task(threads, n_templates, [&](Index k, Worker& worker) {
        tabulated_[k] = tabulate(table, set_.templates[k], blocks_[worker.index], worker);
      });
    }

    // Each thread writes where its rows would begin if all earlier rows were full.
    parallel(threads, [&](Worker& worker) {
      const auto [first, last] = worker.share(n_tokens_);
      write_rows(table, first, last, offsets + 1, ids + first * n_templates, worker);
    });
    offsets[0] = 0;
    for (Index k = 1; k < threads.count; ++k) {
      const Index first = n_tokens_ * k / threads.count, last = n_tokens_ * (k + 1) / threads.count;
      if (first == 0 || first == last) continue;
      std::memmove(ids + offsets[first], ids + first * n_templates, offsets[last] * sizeof *ids);
      for (Index t = first + 1; t <= last; ++t) offsets[t] += offsets[first];
    }
  }

 private:
  static constexpr Index kBlock = 240;
  static constexpr std::int32_t kByName = -2;  // stands for a value that holds a separator
  using Ids = std::array<std::int32_t, kBlock>;

  // The tokens [first, last) of a block, which lie in the sequence [start, end).
  struct Segment {
    Index first, last, start, end;
  };

  // What a reference reads in a block: ids in the column's table, and in the model's.
  struct Operand {
    Ids column_ids, model_ids;
    bool is_translated;  // whether the latter have been found
    bool by_name;        // whether any of them is kByName
  };

  // One thread's workspace.
  struct alignas(64) Block {
    explicit Block(const TemplateSet& set) {
      operands.reserve(set.references.size());
      found.reserve(set.templates.size());
    }

    Index first, size;
    std::vector<Segment> segments;
    Buffer<Operand> operands;  // by reference
    Buffer<Ids> found;         // by template: each token's attribute
    std::vector<const std::int32_t*> key_columns;
    std::vector<std::int32_t> key;
    std::string name;
  };

  void look_up_values(KeyTable& table, bool grow) {
    for (std::size_t c = 0; c < columns_.size(); ++c) {
      const Strings& values = *columns_[c]->values;
      model_ids_[c].resize(values.size() + 1, -1);
      std::int32_t* ids = model_ids_[c].data() + 1;
      grow ? table.values.add_all(values, ids) : table.values.find_all(values, ids);
      for (Index v = 0; v < values.size(); ++v)
        if (table.holds_separator(values[v])) ids[v] = kByName;
    }
  }

  // Returns the number of combinations of a template's values, if those are fewer than half the
  // tokens, as they mostly are for one word or a pair of tags. Otherwise returns 0.
  Index few_combinations(const Template& pattern, Index n_tokens) const {
    double size = 1;
    for (const Index reference : pattern.references) size *= radix(reference);
    return 2 * size > std::min<Index>(n_tokens, INT32_MAX) ? 0 : static_cast<Index>(size);
  }

  // Writes each token's combination: the number whose digits are its values' ids plus 1.
  void combine(const Template& pattern, const Block& block, std::int32_t* __restrict out) const {
    const Index n = block.size;
    std::fill_n(out, n, 0);
    for (const Index reference : pattern.references) {
      const std::int32_t base = radix(reference);
      const Ids& ids = block.operands[reference].column_ids;
      for (Index t = 0; t < n; ++t) out[t] = out[t] * base + ids[t] + 1;
    }
  }

  // Returns the attribute for every combination, if there are few.
  std::vector<std::int32_t> tabulate(const KeyTable& table, const Template& pattern, Block& block,
                                     Worker& worker) const {
    const Index size = pattern.references.empty() ? 0 : few_combinations(pattern, n_tokens_);
    std::vector<std::int32_t> attributes(size);
    for (Index first = 0; first < size; first += kBlock, worker.tick(50 * kBlock)) {
      block.size = std::min(kBlock, size - first);
      Ids rest;
      std::iota(rest.begin(), rest.end(), first);
      for (Index j = pattern.references.size() - 1; j >= 0; --j) {
        const Index reference = pattern.references[j];
        const std::int32_t base = radix(reference);
        Ids& ids = block.operands[reference].column_ids;
        for (Index t = 0; t < block.size; ++t) {
          ids[t] = (j ? rest[t] % base : rest[t]) - 1;
          if (j) rest[t] /= base;
        }
        block.operands[reference].is_translated = false;
      }
      look_up(table, pattern, block, &attributes[first]);
    }
    return attributes;
  }

  // By a value's id in the column that a reference reads, which may be -1.
  const std::int32_t* model_ids(Index reference) const {
    return model_ids_[set_.references[reference].column].data() + 1;
  }

  // The number of values that a reference can read, and one more for none.
  std::int32_t radix(Index reference) const {
    return static_cast<std::int32_t>(model_ids_[set_.references[reference].column].size());
  }

  // Numbers new attributes format by format, in the order in which they occur, and last the few
  // that go by name. A task finds the keys of one template in a part of the tokens. The numbers do
  // not depend on how many parts there are.
  void add_attributes(KeyTable& table, Threads threads) {
    const Index n_templates = set_.templates.size();
    const Index n_parts = std::max<Index>(1, 2 * threads.count / std::max<Index>(n_templates, 2));
    std::vector<KeyTable::Found> found;
    std::vector<Index> groups(table.n_formats(), -1), first_parts;
    for (const Template& pattern : set_.templates) {
      Index& group = groups[pattern.format];
      if (group < 0) group = found.size(), found.push_back({pattern.format, {}});
      first_parts.push_back(found[group].parts.size());
      found[group].parts.resize(first_parts.back() + n_parts, KeyMap(pattern.references.size()));
    }
    std::vector<std::vector<Index>> by_name(n_templates * n_parts);  // tokens, for each task
    for_each_task(threads, by_name.size(), [&](Index task, Worker& worker) {
      const Index k = task / n_parts, part = task % n_parts;
      const Template& pattern = set_.templates[k];
      found[groups[pattern.format]].parts[first_parts[k] + part] =
          find_keys(table, pattern, n_tokens_ * part / n_parts, n_tokens_ * (part + 1) / n_parts,
                    by_name[task], worker);
    });
    table.add_all(found, threads);
    serial(threads, [&](Worker& worker) {
      for (std::size_t task = 0; task < by_name.size(); ++task)
        add_names(table, set_.templates[task / n_parts], by_name[task], worker);
    });
  }

  // Returns the canonical keys of the tokens [first, last), and lists the tokens that go by name.
  KeyMap find_keys(const KeyTable& table, const Template& pattern, Index first, Index last,
                   std::vector<Index>& by_name, Worker& worker) {
    Block& block = blocks_[worker.index];
    KeyMap keys(pattern.references.size());
    std::vector<std::int8_t> seen(few_combinations(pattern, last - first), -1);
    const bool ambiguous = table.is_ambiguous(pattern.format);
    const auto add = [&](Index t) {
      block.key.clear();
      for (const Index reference : pattern.references)
        block.key.push_back(model_ids(reference)[block.operands[reference].column_ids[t]]);
      if (std::count(block.key.begin(), block.key.end(), -1)) return;
      if (ambiguous || std::count(block.key.begin(), block.key.end(), kByName))
        return by_name.push_back(block.first + t);
      keys.add(block.key.data(), static_cast<std::int32_t>(keys.size()));
    };
    for (Ids found; first < last; first += kBlock, worker.tick(50 * kBlock)) {
      move_to(first, last, block);
      for (const Index reference : pattern.references) read(reference, block);
      if (seen.empty()) {
        probe(keys, pattern, block, found.data());
        for_tokens(pattern, block, [&](Index t) {
          if (found[t] < 0) add(t);
        });
      } else {
        combine(pattern, block, found.data());
        for_tokens(pattern, block, [&, flags = seen.data()](Index t) {
          if (flags[found[t]] < 0) flags[found[t]] = 0, add(t);
        });
      }
    }
    return keys;
  }

  void add_names(KeyTable& table, const Template& pattern, const std::vector<Index>& tokens,
                 Worker& worker) {
    Block& block = blocks_[0];
    block.first = block.size = 0;
    for (const Index token : tokens) {
      if (token >= block.first + block.size) {
        move_to(token, n_tokens_, block);
        for (const Index reference : pattern.references) read(reference, block);
        worker.tick(50 * kBlock);
      }
      if (build_name(table, pattern, block, token - block.first)) table.add(block.name, block.key);
    }
  }

  // Writes the rows of the tokens [first, last) from `ids` on, and where each ends at ends[token].
  void write_rows(const KeyTable& table, Index first, Index last, Index* ends, std::int32_t* ids,
                  Worker& worker) {
    const Index n_templates = set_.templates.size();
    Block& block = blocks_[worker.index];
    Ids* found = block.found.data();
    for (Index n_ids = 0; first < last; first += kBlock, worker.tick(10 * kBlock * n_templates)) {
      move_to(first, last, block);
      for (std::size_t reference = 0; reference < set_.references.size(); ++reference)
        read(reference, block);
      for (Index k = 0; k < n_templates; ++k) find_attributes(table, k, block, found[k].data());
      n_ids = transpose(found, n_templates, block.size, n_ids, ends + first, ids);
    }
  }

  // Appends n rows to the first `n_ids` of `ids`, without the -1s, and returns the new number.
  static Index transpose(const Ids* found, Index n_templates, Index n, Index n_ids, Index* ends,
                         std::int32_t* __restrict ids) {
    for (Index t = 0; t < n; ends[t++] = n_ids) {
      for (Index k = 0; k < n_templates; ++k) {
        ids[n_ids] = found[k][t];
        n_ids += found[k][t] >= 0;
      }
    }
    return n_ids;
  }

  // Writes the attribute that template k makes of each token of the block, or -1.
  void find_attributes(const KeyTable& table, Index k, Block& block, std::int32_t* out) const {
    const Template& pattern = set_.templates[k];
    if (pattern.references.empty()) {
      const std::int32_t attribute = table.map(pattern.format).find(nullptr);
      std::fill_n(out, block.size, -1);
      for_tokens(pattern, block, [&](Index t) { out[t] = attribute; });
    } else if (tabulated_[k].empty()) {
      look_up(table, pattern, block, out);
    } else {
      const Index n = block.size;
      const std::int32_t* attributes = tabulated_[k].data();
      if (pattern.references.size() == 1) {
        const Ids& ids = block.operands[pattern.references[0]].column_ids;
        for (Index t = 0; t < n; ++t) out[t] = attributes[ids[t] + 1];
        return;
      }
      combine(pattern, block, out);
      for (Index t = 0; t < n; ++t) out[t] = attributes[out[t]];
    }
  }

  // Writes the attributes of the block's keys. Those that may not be canonical go by name.
  void look_up(const KeyTable& table, const Template& pattern, Block& block,
               std::int32_t* out) const {
    const bool by_name = probe(table.map(pattern.format), pattern, block, out);
    const bool ambiguous = table.is_ambiguous(pattern.format);
    for (Index t = 0; (ambiguous || by_name) && t < block.size; ++t)
      if (ambiguous || needs_name(pattern, block, t))
        out[t] = build_name(table, pattern, block, t) ? table.find(block.name, block.key) : -1;
  }

  // Looks up the block's keys as they stand, and returns whether some token `needs_name`.
  bool probe(const KeyMap& map, const Template& pattern, Block& block, std::int32_t* out) const {
    bool by_name = false;
    block.key_columns.clear();
    for (const Index reference : pattern.references) {
      translate(reference, block);
      block.key_columns.push_back(block.operands[reference].model_ids.data());
      by_name |= block.operands[reference].by_name;
    }
    map.find_all(block.key_columns.data(), block.size, out);
    return by_name;
  }

  static bool needs_name(const Template& pattern, const Block& block, Index t) {
    return std::any_of(pattern.references.begin(), pattern.references.end(), [&](Index reference) {
      return block.operands[reference].model_ids[t] == kByName;
    });
  }

  // Returns false if a value is missing, and with it the attribute.
  bool build_name(const KeyTable& table, const Template& pattern, Block& block, Index t) const {
    const std::string* text = table.format(pattern.format).data();
    block.name = *text;
    for (const Index reference : pattern.references) {
      const std::int32_t id = block.operands[reference].column_ids[t];
      if (id == TokenColumn::kNone) return false;
      block.name.append((*columns_[set_.references[reference].column]->values)[id]).append(*++text);
    }
    return true;
  }

  // Calls visit(t) for each token of the block at which the template applies.
  template <class Visit>
  static void for_tokens(const Template& pattern, const Block& block, Visit&& visit) {
    for (auto [first, last, start, end] : block.segments) {
      if (pattern.where == Template::kFirst) last = std::min(last, start + 1);
      if (pattern.where == Template::kLast) first = std::max(first, end - 1);
      for (Index token = first; token < last; ++token) visit(token - block.first);
    }
  }

  // Makes the block start at token `first`, and end by `last`.
  void move_to(Index first, Index last, Block& block) const {
    last = std::min(last, first + kBlock);
    block.first = first, block.size = last - first;
    block.segments.clear();
    const Index* start = std::upper_bound(starts_, starts_ + n_sequences_, first) - 1;
    for (; *start < last; ++start)
      block.segments.push_back(
          {std::max(first, *start), std::min(last, start[1]), *start, start[1]});
  }

  void read(Index reference, Block& block) const {
    const auto [number, offset, anchor] = set_.references[reference];
    const TokenColumn& column = *columns_[number];
    Operand& operand = block.operands[reference];
    const auto out = [&](Index token) { return &operand.column_ids[token - block.first]; };
    // One copy serves the whole block, and then the ends of its sequences are put right.
    const Index from = std::max(block.first, -offset);
    const Index to = std::min(block.first + block.size, n_tokens_ - offset);
    if (anchor == Reference::kToken && from < to)
      std::copy_n(&column.ids[from + offset], to - from, out(from));
    for (const auto [first, last, start, end] : block.segments) {
      if (anchor != Reference::kToken) {
        const Index position = (anchor == Reference::kStart ? start : end) + offset;
        std::fill_n(out(first), last - first, column.at(position, start, end));
        continue;
      }
      const Index outside_from = offset < 0 ? first : std::max(first, end - offset);
      const Index outside_to = offset < 0 ? std::min(last, start - offset) : last;
      for (Index token = outside_from; token < outside_to; ++token)
        *out(token) = column.at(token + offset, start, end);
    }
    operand.is_translated = false;
  }

  // Finds an operand's ids in the model from its ids in the column.
  void translate(Index reference, Block& block) const {
    const std::int32_t* numbers = model_ids(reference);
    Operand& operand = block.operands[reference];
    if (std::exchange(operand.is_translated, true)) return;
    const Index n = block.size;
    for (Index t = 0; t < n; ++t) operand.model_ids[t] = numbers[operand.column_ids[t]];
    std::int32_t any = 0;
    for (Index t = 0; t < n; ++t) any |= operand.model_ids[t] == kByName;
    operand.by_name = any;
  }

  const TemplateSet& set_;
  const std::vector<const TokenColumn*> columns_;
  const Index* starts_ = nullptr;
  Index n_sequences_ = 0, n_tokens_ = 0;
  std::vector<Block> blocks_;  // by thread
  // By column, and by a value's id there plus 1: its id in the model, -1 or kByName.
  std::vector<std::vector<std::int32_t>> model_ids_;
  std::vector<std::vector<std::int32_t>> tabulated_;  // by template: what `tabulate` returned
};

}  // namespace loglin
