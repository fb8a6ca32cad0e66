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

class Expansion {
 public:
  // Sequence s holds the tokens from starts[s] to starts[s + 1].
  Expansion(const TemplateSet& set, std::vector<const TokenColumn*> columns, const Index* starts,
            Index n_sequences)
      : set_(set),
        columns_(std::move(columns)),
        starts_(starts),
        n_sequences_(n_sequences),
        n_tokens_(starts[n_sequences]) {}

  // Writes an offset for each token and one more, and at most one attribute for each token and
  // template. Attributes that the table lacks are added if `grow`, and dropped otherwise.
  void run(KeyTable& table, bool grow, Index* offsets, std::int32_t* ids, Threads threads) {
    look_up_values(table, grow);
    serial(threads, [&](Worker& worker) {
      if (grow) add_attributes(table, worker);
      Block block(set_);
      for (const Template& pattern : set_.templates)
        tabulated_.push_back(tabulate(table, pattern, block, worker));
    });

    // Each thread writes where its rows would begin if all earlier rows were full.
    const Index n_templates = set_.templates.size();
    threads = threads.for_work(10.0 * n_tokens_ * n_templates);
    std::vector<std::pair<Index, Index>> shares(threads.count);
    parallel(threads, [&](Worker& worker) {
      const auto [first, last] = shares[worker.index] = worker.share(n_tokens_);
      write_rows(table, first, last, offsets + 1, ids + first * n_templates, worker);
    });
    offsets[0] = 0;
    for (const auto& [first, last] : shares) {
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
  struct Block {
    explicit Block(const TemplateSet& set) { operands.reserve(set.references.size()); }

    Index first, size;
    std::vector<Segment> segments;
    Buffer<Operand> operands;  // by reference
    std::vector<const std::int32_t*> key_columns;
    std::vector<std::int32_t> key;
    std::string name;
  };

  void look_up_values(KeyTable& table, bool grow) {
    for (const TokenColumn* column : columns_) {
      const Strings& values = column->values->strings();
      std::int32_t* ids = model_ids_.emplace_back(values.size() + 1, -1).data() + 1;
      grow ? table.values.add_all(values, ids) : table.values.find_all(values, ids);
      for (Index v = 0; v < values.size(); ++v)
        if (table.holds_separator(values[v])) ids[v] = kByName;
    }
  }

  // Returns the attribute for every combination of a template's values, if that takes fewer probes
  // than the tokens would, as it mostly does for one word or a pair of tags.
  std::vector<std::int32_t> tabulate(const KeyTable& table, const Template& pattern, Block& block,
                                     Worker& worker) const {
    double size = 1;
    for (const Index reference : pattern.references) size *= radix(reference);
    if (pattern.references.empty() || 2 * size > std::min<Index>(n_tokens_, INT32_MAX)) return {};
    std::vector<std::int32_t> attributes(static_cast<Index>(size));
    for (Index first = 0; first < size; first += kBlock, worker.tick(50 * kBlock)) {
      block.size = std::min(kBlock, static_cast<Index>(size) - first);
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

  // The number of values that a reference can read, and one more for none.
  std::int32_t radix(Index reference) const {
    return static_cast<std::int32_t>(model_ids_[set_.references[reference].column].size());
  }

  // Numbers new attributes template by template, in the order in which they occur.
  void add_attributes(KeyTable& table, Worker& worker) const {
    Block block(set_);
    Ids found;
    for (const Template& pattern : set_.templates) {
      const bool ambiguous = table.is_ambiguous(pattern.format);
      for (Index first = 0; first < n_tokens_; first += kBlock, worker.tick(50 * kBlock)) {
        move_to(first, n_tokens_, block);
        for (const Index reference : pattern.references) read(reference, block);
        probe(table, pattern, block, found.data());
        for_tokens(pattern, block, [&](Index t) {
          if (found[t] >= 0 && !ambiguous) return;
          if (ambiguous || needs_name(pattern, block, t)) {
            if (build_name(table, pattern, block, t)) table.add(block.name, block.key);
            return;
          }
          block.key.clear();
          for (const std::int32_t* ids : block.key_columns) block.key.push_back(ids[t]);
          if (!std::count(block.key.begin(), block.key.end(), -1))
            table.add(pattern.format, block.key.data());
        });
      }
    }
  }

  // Writes the rows of the tokens [first, last) from `ids` on, and where each ends at ends[token].
  void write_rows(const KeyTable& table, Index first, Index last, Index* ends, std::int32_t* ids,
                  Worker& worker) const {
    const Index n_templates = set_.templates.size();
    Block block(set_);
    Buffer<Ids> buffer;
    Ids* found = buffer.reserve(n_templates);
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
      // The table is indexed by the ids plus 1, as the digits of a number.
      const Index n = block.size;
      const std::int32_t* attributes = tabulated_[k].data() + 1;
      if (pattern.references.size() == 1) {
        const Ids& ids = block.operands[pattern.references[0]].column_ids;
        for (Index t = 0; t < n; ++t) out[t] = attributes[ids[t]];
        return;
      }
      std::fill_n(out, n, -1);
      for (const Index reference : pattern.references) {
        const std::int32_t base = radix(reference);
        const Ids& ids = block.operands[reference].column_ids;
        for (Index t = 0; t < n; ++t) out[t] = (out[t] + 1) * base + ids[t];
      }
      for (Index t = 0; t < n; ++t) out[t] = attributes[out[t]];
    }
  }

  // Writes the attributes of the block's keys. Those that may not be canonical go by name.
  void look_up(const KeyTable& table, const Template& pattern, Block& block,
               std::int32_t* out) const {
    const bool by_name = probe(table, pattern, block, out);
    const bool ambiguous = table.is_ambiguous(pattern.format);
    for (Index t = 0; (ambiguous || by_name) && t < block.size; ++t)
      if (ambiguous || needs_name(pattern, block, t))
        out[t] = build_name(table, pattern, block, t) ? table.find(block.name, block.key) : -1;
  }

  // Looks up the block's keys as they stand, and returns whether some token `needs_name`.
  bool probe(const KeyTable& table, const Template& pattern, Block& block,
             std::int32_t* out) const {
    bool by_name = false;
    block.key_columns.clear();
    for (const Index reference : pattern.references) {
      translate(reference, block);
      block.key_columns.push_back(block.operands[reference].model_ids.data());
      by_name |= block.operands[reference].by_name;
    }
    table.map(pattern.format).find_all(block.key_columns.data(), block.size, out);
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
    const std::int32_t* model_ids = model_ids_[set_.references[reference].column].data() + 1;
    Operand& operand = block.operands[reference];
    if (std::exchange(operand.is_translated, true)) return;
    const Index n = block.size;
    for (Index t = 0; t < n; ++t) operand.model_ids[t] = model_ids[operand.column_ids[t]];
    std::int32_t any = 0;
    for (Index t = 0; t < n; ++t) any |= operand.model_ids[t] == kByName;
    operand.by_name = any;
  }

  const TemplateSet& set_;
  const std::vector<const TokenColumn*> columns_;
  const Index* starts_;
  const Index n_sequences_, n_tokens_;
  // By column, and by a value's id there plus 1: its id in the model, -1 or kByName.
  std::vector<std::vector<std::int32_t>> model_ids_;
  std::vector<std::vector<std::int32_t>> tabulated_;  // by template: what `tabulate` returned
};

}  // namespace loglin
