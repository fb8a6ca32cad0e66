// Compiled feature templates, and the reading of their values for a block of tokens at a time.
#pragma once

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

// The base of Expansion, which turns the values into attributes.
class TemplateReader {
 protected:
  TemplateReader(const TemplateSet& set, std::vector<const TokenColumn*> columns)
      : set_(set), columns_(std::move(columns)), model_ids_(columns_.size()) {}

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
      for (const Template& pattern : set.templates) {
        key_columns.emplace_back();
        for (const Index reference : pattern.references)
          key_columns.back().push_back(operands[reference].model_ids.data());
      }
    }

    Index first, size;
    std::vector<Segment> segments;
    Buffer<Operand> operands;  // by reference
    Buffer<Ids> found;         // by template: each token's attribute
    std::vector<std::vector<const std::int32_t*>> key_columns;  // by template: its `model_ids`
    std::vector<std::int32_t> key;
    std::string name;
  };

  void look_up_values(KeyTable& table, bool grow) {
    for (std::size_t c = 0; c < columns_.size(); ++c) {
      const Strings& values = *columns_[c]->values;
      model_ids_[c].resize(values.size() + 1, -1);
      std::int32_t* ids = model_ids_[c].data() + 1;
      grow ? table.values.add_all(values, ids) : table.values.find_all(values, ids);
      if (!table.holds_separator({values.bytes.data(), static_cast<std::size_t>(values.end)}))
        continue;
      for (Index v = 0; v < values.size(); ++v)
        if (table.holds_separator(values[v])) ids[v] = kByName;
    }
  }

  // By a value's id in the column that a reference reads, which may be -1.
  const std::int32_t* model_ids(Index reference) const {
    return model_ids_[set_.references[reference].column].data() + 1;
  }

  // The number of values that a reference can read, and one more for none.
  std::int32_t radix(Index reference) const {
    return static_cast<std::int32_t>(model_ids_[set_.references[reference].column].size());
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

  const std::int32_t* const* key_columns(const Template& pattern, const Block& block) const {
    return block.key_columns[&pattern - set_.templates.data()].data();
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
  // By column, and by a value's id there plus 1: its id in the model, -1 or kByName.
  std::vector<std::vector<std::int32_t>> model_ids_;
};

}  // namespace loglin
