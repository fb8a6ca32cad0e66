// Expands feature templates over columns of tokens into rows of attribute numbers.
//
// Each distinct value of a column is looked up in the model's table once. After that a template's
// key is a tuple of integers, and finding its attribute is one probe of a hash table (see
// key_table.hpp). Tokens go in blocks, template by template, so that the probes' cache misses
// overlap.
#pragma once

#include <numeric>

#include "features/template_reader.hpp"

namespace loglin {

// A workspace, which may serve one call after another as the columns are filled again.
class Expansion : TemplateReader {
 public:
  Expansion(const TemplateSet& set, std::vector<const TokenColumn*> columns)
      : TemplateReader(set, std::move(columns)), tabulated_(set.templates.size()) {}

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
      start_finding(table.map(pattern.format), pattern, block, &attributes[first]);
      finish_finding(table, pattern, block, &attributes[first]);
    }
    return attributes;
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
      for (Index part = 0; part < n_parts; ++part) found[group].parts.emplace_back(0);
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
        start_finding(keys, pattern, block, found.data());
        keys.finish_finding(key_columns(pattern, block), block.size, found.data());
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
      for (Index k = 0; k < n_templates; ++k)
        if (const Template& pattern = set_.templates[k]; is_hashed(k))
          start_finding(table.map(pattern.format), pattern, block, found[k].data());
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
    } else if (is_hashed(k)) {
      finish_finding(table, pattern, block, out);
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

  bool is_hashed(Index k) const {
    return tabulated_[k].empty() && !set_.templates[k].references.empty();
  }

  void start_finding(const KeyMap& map, const Template& pattern, Block& block,
                     std::int32_t* out) const {
    for (const Index reference : pattern.references) translate(reference, block);
    map.start_finding(key_columns(pattern, block), block.size, out);
  }

  // Writes the attributes of the block's keys. Those that may not be canonical go by name.
  void finish_finding(const KeyTable& table, const Template& pattern, Block& block,
                      std::int32_t* out) const {
    table.map(pattern.format).finish_finding(key_columns(pattern, block), block.size, out);
    const bool ambiguous = table.is_ambiguous(pattern.format);
    bool by_name = ambiguous;
    for (const Index reference : pattern.references) by_name |= block.operands[reference].by_name;
    for (Index t = 0; by_name && t < block.size; ++t)
      if (ambiguous || needs_name(pattern, block, t))
        out[t] = build_name(table, pattern, block, t) ? table.find(block.name, block.key) : -1;
  }

  std::vector<Block> blocks_;                         // by thread
  std::vector<std::vector<std::int32_t>> tabulated_;  // by template: what `tabulate` returned
};

}  // namespace loglin
