// Reads columns of strings, and of lists of them, from Arrow's C data interface.
//
// A producer may hand over any offsets and any bytes. Each offset is checked before it is followed,
// and strings are checked as UTF-8 once they are copied out.
#pragma once

#include <string>

#include "features/arrow_records.hpp"
#include "support/string_table.hpp"

namespace loglin {

inline bool is_ascii(std::string_view text) {
  char any = 0;
  for (const char c : text) any |= c;
  return !(any & 0x80);
}

inline bool is_utf8(std::string_view text) {
  for (std::size_t i = 0; i < text.size();) {
    const std::uint8_t first = text[i++];
    if (first < 0x80) continue;
    const std::size_t n = first < 0xe0 ? 1 : first < 0xf0 ? 2 : 3;
    if (first < 0xc2 || first > 0xf4 || i + n > text.size()) return false;
    std::uint32_t value = first & (0x3f >> n);
    for (const std::size_t end = i + n; i < end; value = value << 6 | (text[i++] & 0x3f))
      if ((text[i] & 0xc0) != 0x80) return false;
    const std::uint32_t least = n == 1 ? 0x80 : n == 2 ? 0x800 : 0x10000;
    if (value < least || value > 0x10ffff || value >> 11 == 0x1b) return false;
  }
  return true;
}

// Some rows of a column. Without lists, each row is one string.
struct ArrowRows {
  Strings strings;            // a null is an empty one
  std::vector<Index> starts;  // of each row's strings
  std::vector<Index> null_rows, null_strings;
};

class ArrowColumn {
 public:
  ArrowColumn() = default;
  ArrowColumn(const ArrowColumn&) = delete;
  ~ArrowColumn() {
    for (ArrowArray& chunk : chunks_) chunk.release(&chunk);
  }

  std::vector<std::string> names;  // of the fields of structs

  bool is_nested() const { return list_; }
  Index n_fields() const { return fields_.size(); }
  Index size() const { return ends_.empty() ? 0 : ends_.back(); }

  // Returns false unless the type is strings, or lists of strings or of structs of strings.
  bool take_type(const ArrowSchema& schema) {
    const std::string_view format = schema.format;
    const ArrowSchema* item = &schema;
    if (format[0] == '+') {
      list_ = format == "+l" ? 'l' : format == "+L" ? 'L' : format == "+vl" ? 'v' : 0;
      if (format == "+vL") list_ = 'V';
      if (format.substr(0, 3) == "+w:") list_ = 'w', width_ = std::atoi(schema.format + 3);
      if (!list_ || schema.n_children != 1) return false;
      item = schema.children[0];
      has_structs_ = std::string_view(item->format) == "+s";
    }
    for (Index k = 0; k < (has_structs_ ? item->n_children : 1); ++k) {
      const ArrowSchema& field = has_structs_ ? *item->children[k] : *item;
      const std::string_view values = field.dictionary ? field.dictionary->format : field.format;
      if (values != "u" && values != "U" && values != "vu") return false;
      if (field.dictionary && !std::strchr("cCsSiIlL", field.format[0])) return false;
      fields_.push_back({values[0], field.dictionary ? field.format[0] : '\0'});
      if (has_structs_) names.push_back(field.name ? field.name : "");
    }
    return !fields_.empty();
  }

  void take_chunk(ArrowArray& chunk) {
    if (!chunk.release) throw std::invalid_argument("the Arrow array has been released");
    ends_.push_back(size() + std::max<Index>(chunk.length, 0));
    chunks_.push_back(chunk), chunk.release = nullptr;
    const ArrowArray* item = &chunks_.back();
    if (list_) {
      check_shape(*item, list_ == 'w' ? 1 : list_ == 'v' || list_ == 'V' ? 3 : 2, 1);
      item = item->children[0];
    }
    if (has_structs_) check_shape(*item, 1, n_fields());
    for (Index k = 0; k < n_fields(); ++k) {
      const ArrowArray* field = has_structs_ ? item->children[k] : item;
      if (has_structs_ && field->length < item->offset + item->length) refuse_shape();
      if (fields_[k].indices) check_shape(*field, 2, 0), field = field->dictionary;
      if (!field) refuse_shape();
      check_shape(*field, 3, 0);
    }
  }

  void take_chunks(ArrowArrayStream& stream) {
    for (ArrowArray chunk; check(stream, stream.get_next(&stream, &chunk)), chunk.release;)
      take_chunk(chunk);
  }

  bool take_type(ArrowArrayStream& stream) {
    ArrowSchema schema;
    check(stream, stream.get_schema(&stream, &schema));
    const bool suits = take_type(schema);
    return schema.release(&schema), suits;
  }

  // Returns the end of the rows from `first` on that hold about so many words.
  Index end_of_piece(Index first, Index last, Index n_words) const {
    for_rows(first, last, [&](const ArrowArray& chunk, Index i, Index row) {
      if (!is_null(chunk, i)) {
        const Index size = list_ ? items_of(chunk, i, row).second : 0;
        n_words -= list_ ? size : string_at(chunk, fields_[0], i, row).size() / 6;
      }
      if (--n_words <= 0) last = row + 1;
      return n_words > 0;
    });
    return last;
  }

  // Reads one field of the rows. With a `field` of -1, it finds only which rows are null.
  void read(Index first, Index last, Index field, ArrowRows& out) const {
    out.strings.clear(), out.starts.assign(1, 0), out.null_rows.clear(), out.null_strings.clear();
    const Field type = fields_.at(std::max<Index>(field, 0));
    const auto push = [&](const ArrowArray& array, Index i, Index row, bool is_missing) {
      const std::string_view text = is_missing ? kNull : string_at(array, type, i, row);
      if (!text.data()) (list_ ? out.null_strings : out.null_rows).push_back(out.strings.size());
      out.strings.push(text);
    };
    for_rows(first, last, [&](const ArrowArray& chunk, Index i, Index row) {
      if (!list_) {
        push(chunk, i, row, false);
      } else if (is_null(chunk, i)) {
        out.null_rows.push_back(row - first);
      } else if (field >= 0) {
        const ArrowArray& items = *chunk.children[0];
        const auto [start, n] = items_of(chunk, i, row);
        for (Index k = start; k < start + n; ++k)
          has_structs_ ? push(*items.children[field], items.offset + k, row, is_null(items, k))
                       : push(items, k, row, false);
      }
      return out.starts.push_back(out.strings.size()), true;
    });
    if (is_ascii({out.strings.bytes.data(), static_cast<std::size_t>(out.strings.end)})) return;
    for (Index row = 0; row < last - first; ++row)
      for (Index k = out.starts[row]; k < out.starts[row + 1]; ++k)
        if (!is_utf8(out.strings[k])) refuse(first + row, "a string is not UTF-8");
  }

 private:
  struct Field {
    char strings, indices;  // the first letters of their formats; no indices without a dictionary
  };
  static constexpr std::string_view kNull{};

  [[noreturn]] static void refuse(Index row, const char* cause) {
    throw std::invalid_argument("row " + std::to_string(row) + " of the Arrow column: " + cause);
  }
  [[noreturn]] static void refuse_shape() {
    throw std::invalid_argument("an Arrow array does not have the layout of its type");
  }

  static void check(ArrowArrayStream& stream, int status) {
    if (!status) return;
    const char* cause = stream.get_last_error(&stream);
    throw std::invalid_argument(std::string("the Arrow stream failed: ") + (cause ? cause : ""));
  }

  static void check_shape(const ArrowArray& array, Index n_buffers, Index n_children) {
    if (array.length < 0 || array.offset < 0 || array.n_buffers < n_buffers ||
        array.n_children != n_children || (array.length && n_buffers > 1 && !array.buffers[1]))
      refuse_shape();
  }

  // Calls visit(chunk, index there, row) for as long as it returns true.
  template <class Visit>
  void for_rows(Index first, Index last, Visit&& visit) const {
    std::size_t k = std::upper_bound(ends_.begin(), ends_.end(), first) - ends_.begin();
    for (Index row = first; row < std::min(last, size()); ++row) {
      while (row >= ends_[k]) ++k;
      if (!visit(chunks_[k], row - (ends_[k] - chunks_[k].length), row)) return;
    }
  }

  template <class T>
  static Index at(const ArrowArray& array, int buffer, Index i) {
    const char* values = static_cast<const char*>(array.buffers[buffer]);
    return read_bytes<T>(values + (array.offset + i) * sizeof(T));
  }
  static Index offset_at(const ArrowArray& array, int buffer, Index i, bool is_large) {
    return is_large ? at<std::int64_t>(array, buffer, i) : at<std::int32_t>(array, buffer, i);
  }

  static bool is_null(const ArrowArray& array, Index i) {
    const auto* bits = static_cast<const std::uint8_t*>(array.buffers[0]);
    return array.null_count && bits &&
           !(bits[(array.offset + i) / 8] >> (array.offset + i) % 8 & 1);
  }

  // The first item of a list, and their number.
  std::pair<Index, Index> items_of(const ArrowArray& lists, Index i, Index row) const {
    const bool is_large = list_ == 'L' || list_ == 'V', is_view = list_ == 'v' || list_ == 'V';
    const Index start =
        list_ == 'w' ? (lists.offset + i) * width_ : offset_at(lists, 1, i, is_large);
    const Index n = list_ == 'w' ? width_
                    : is_view    ? offset_at(lists, 2, i, is_large)
                                 : offset_at(lists, 1, i + 1, is_large) - start;
    if (start < 0 || n < 0 || n > lists.children[0]->length - start)
      refuse(row, "a list's offsets are out of range");
    return {start, n};
  }

  static Index index_at(const ArrowArray& array, char format, Index i) {
    switch (format) {
      case 'c':
        return at<std::int8_t>(array, 1, i);
      case 'C':
        return at<std::uint8_t>(array, 1, i);
      case 's':
        return at<std::int16_t>(array, 1, i);
      case 'S':
        return at<std::uint16_t>(array, 1, i);
      default:
        return offset_at(array, 1, i, format == 'l' || format == 'L');
    }
  }

  static std::string_view string_at(const ArrowArray& given, Field type, Index i, Index row) {
    const ArrowArray& array = type.indices ? *given.dictionary : given;
    if (type.indices) {
      if (is_null(given, i)) return kNull;
      i = index_at(given, type.indices, i);
      if (i < 0 || i >= array.length) refuse(row, "an index lies outside its dictionary");
    }
    if (is_null(array, i)) return kNull;
    Index buffer = 2, start, size, end;
    if (type.strings == 'v') {
      const char* view = static_cast<const char*>(array.buffers[1]) + 16 * (array.offset + i);
      size = read_bytes<std::int32_t>(view);
      if (0 <= size && size <= 12) return {view + 4, static_cast<std::size_t>(size)};
      buffer += read_bytes<std::int32_t>(view + 8), start = read_bytes<std::int32_t>(view + 12);
      const auto* sizes = static_cast<const std::int64_t*>(array.buffers[array.n_buffers - 1]);
      end = 2 <= buffer && buffer < array.n_buffers - 1 ? sizes[buffer - 2] : -1;
    } else {  // the interface does not tell the buffer's size, so the last offset stands for it
      const bool is_large = type.strings == 'U';
      start = offset_at(array, 1, i, is_large), end = offset_at(array, 1, array.length, is_large);
      size = offset_at(array, 1, i + 1, is_large) - start;
    }
    if (start < 0 || size < 0 || size > end - start || (size && !array.buffers[buffer]))
      refuse(row, "a string's offsets are out of range");
    if (!size) return "";
    return {static_cast<const char*>(array.buffers[buffer]) + start,
            static_cast<std::size_t>(size)};
  }

  char list_ = 0;    // l or L with offsets, v or V with views, w with a fixed width; 0 for no lists
  Index width_ = 0;  // of those with a fixed one
  bool has_structs_ = false;
  std::vector<Field> fields_;
  std::vector<ArrowArray> chunks_;
  std::vector<Index> ends_;  // of each chunk's rows
};

}  // namespace loglin
