// Numbers the attributes of a template model by integer keys.
//
// A template's *format* is the literal text around its values: "U05:%x[-1,0]/%x[0,0]" has the
// format {"U05:", "/", ""}. An attribute's *key* is a format and the ids of the values that fill
// it, and its *name* is the filled format. Training, prediction and the model file use only the
// keys.
//
// As in CRF++, equal names are one attribute. Templates with the same format therefore share their
// keys. Different keys can have the same name too, if a value holds a separator ("a/b", "c" and
// "a", "b/c") or if one format begins as another does. So the table holds only a name's *canonical*
// key: the first format that matches it, split at the leftmost separators. A key is certain to be
// canonical unless `is_ambiguous` or `holds_separator` says otherwise, and only those rare keys
// have to be looked up by name.
#pragma once

#include <array>
#include <numeric>
#include <string>
#include <tuple>

#include "features/key_map.hpp"
#include "support/string_table.hpp"
#include "support/tasks.hpp"

namespace loglin {

using Format = std::vector<std::string>;

class KeyTable {
 public:
  // The formats may repeat. One more is added, which takes any other name whole as its value.
  explicit KeyTable(std::vector<Format> formats) : formats_(std::move(formats)) {
    formats_.push_back({"", ""});
    std::sort(formats_.begin(), formats_.end(), precedes);
    formats_.erase(std::unique(formats_.begin(), formats_.end()), formats_.end());
    for (const Format& format : formats_) {
      const bool overlaps = !maps_.empty() && starts_with((&format - 1)->front(), format[0]);
      is_ambiguous_.push_back(format.size() > 1 &&
                              (overlaps || std::count(format.begin() + 1, format.end() - 1, "")));
      maps_.emplace_back(format.size() - 1);
      for (std::size_t j = 1; j + 1 < format.size(); ++j)
        if (!format[j].empty()) starts_separator_[static_cast<std::uint8_t>(format[j][0])] = true;
    }
  }

  StringTable values;  // of all formats

  Index size() const { return size_; }
  Index n_formats() const { return formats_.size(); }
  const Format& format(Index f) const { return formats_[f]; }
  const KeyMap& map(Index f) const { return maps_[f]; }

  Index number_of(const Format& format) const {
    return std::lower_bound(formats_.begin(), formats_.end(), format, precedes) - formats_.begin();
  }

  // Whether the format's names might match an earlier format, or have no separator to split at.
  bool is_ambiguous(Index f) const { return is_ambiguous_[f]; }

  // Whether a separator might begin within the value.
  bool holds_separator(std::string_view value) const {
    bool found = false;
    for (const char c : value) found |= starts_separator_[static_cast<std::uint8_t>(c)];
    return found;
  }

  // Returns the attribute of a canonical key, and numbers it if it is new.
  std::int32_t add(Index f, const std::int32_t* key) {
    if (size_ >= (1 << 30)) throw std::invalid_argument("more than 2**30 attributes");
    const std::int32_t attribute = maps_[f].add(key, size_);
    size_ += attribute == size_;
    return attribute;
  }

  // Canonical keys of one format, in parts that each number theirs from 0.
  struct Found {
    Index format;
    std::vector<KeyMap> parts;
  };

  // Numbers the new keys in the order given. No format may be listed twice.
  void add_all(std::vector<Found>& found, Threads threads) {
    std::vector<Index> ends(found.size() + 1);
    Index most = size_;
    for (const Found& keys : found)
      for (const KeyMap& part : keys.parts) most += part.size();
    if (most > INT32_MAX) throw std::invalid_argument("more than 2**30 attributes");
    for_each_task(threads, found.size(), [&](Index k, Worker& worker) {
      KeyMap& map = maps_[found[k].format];
      for (KeyMap& part : found[k].parts) {
        const Index before = map.size();
        worker.tick(50 * part.size());
        map.add_all(std::move(part), static_cast<std::int32_t>(size_ + ends[k + 1]));
        ends[k + 1] += map.size() - before;
      }
    });
    std::partial_sum(ends.begin(), ends.end(), ends.begin());
    for_each_task(threads, found.size(), [&](Index k, Worker&) {
      maps_[found[k].format].renumber(size_, static_cast<std::int32_t>(ends[k]));
    });
    size_ += static_cast<std::int32_t>(ends.back());
    if (size_ > (1 << 30)) throw std::invalid_argument("more than 2**30 attributes");
  }

  // Returns the attribute of a name, and numbers it if it is new. `key` is workspace.
  std::int32_t add(std::string_view name, std::vector<std::int32_t>& key) {
    const Index f = parse(name, key, [&](std::string_view value) { return values.add(value); });
    return add(f, key.data());
  }

  // Makes look-ups faster, for some more memory. Call it once the attributes have been added.
  void index_by_value() {
    for (KeyMap& map : maps_) map.index_by_value(values.size());
  }

  // The attribute of a name, or -1.
  std::int32_t find(std::string_view name, std::vector<std::int32_t>& key) const {
    const Index f = parse(name, key, [&](std::string_view value) { return values.find(value); });
    return maps_[f].find(key.data());
  }

  void number_all(const Strings& names, bool grow, std::int32_t* attributes, Threads threads) {
    std::vector<std::int32_t> key;
    serial(threads, [&](Worker& worker) {
      for (Index k = 0; k < names.size(); ++k, worker.tick(200 + n_formats()))
        attributes[k] = grow ? add(names[k], key) : find(names[k], key);
    });
  }

  // Adds the attributes of another table with the same formats, in their order. `kept` has a flag
  // for each, or is null for all. Values that none of them holds are left behind.
  void absorb(const KeyTable& other, const std::uint8_t* kept) {
    if (&other == this || other.formats_ != formats_)
      throw std::invalid_argument(
          "keys can be taken only from another table of the same templates");
    std::vector<std::int32_t> ids(other.values.size(), -1), key;
    for (const Entry& entry : other.entries()) {
      if (kept && !*kept++) continue;
      key.assign(entry.key, entry.key + formats_[entry.format].size() - 1);
      for (std::int32_t& id : key) {
        if (ids[id] < 0) ids[id] = values.add(other.values[id]);
        id = ids[id];
      }
      add(entry.format, key.data());
    }
  }

  // Appends each attribute's name.
  void write_names(Strings& names) const {
    for (const Entry& entry : entries()) {
      const Format& format = formats_[entry.format];
      for (std::size_t j = 0; j + 1 < format.size(); ++j) {
        names.extend(format[j]);
        names.extend(values[entry.key[j]]);
      }
      names.push(format.back());
    }
  }

  // Writes the number of each attribute's format.
  void write_formats(std::int32_t* out) const {
    for (const Entry& entry : entries()) *out++ = static_cast<std::int32_t>(entry.format);
  }

  // Appends each attribute's format and then the ids of its values. This list deflates far better
  // than the maps do.
  void write_list(std::vector<std::int32_t>& out) const {
    for (const auto [f, key] : entries()) {
      out.push_back(static_cast<std::int32_t>(f));
      out.insert(out.end(), key, key + formats_[f].size() - 1);
    }
  }

  // Adds the keys of such a list, which must all be new, and hold only ids of `values`.
  void add_list(const std::int32_t* list, Index size) {
    const auto is_value = [&](Index id) { return 0 <= id && id < values.size(); };
    for (Index k = 0, end; k < size; k = end) {
      const Index f = list[k], attribute = size_;
      end = 0 <= f && f < n_formats() ? k + formats_[f].size() : size + 1;
      if (end > size || !std::all_of(list + k + 1, list + end, is_value) ||
          add(f, list + k + 1) != attribute)
        throw std::invalid_argument("a list of keys is damaged");
    }
  }

  // Borrows stored maps, of which the f-th is cells[starts[f]] to cells[starts[f + 1]]. They must
  // number the attributes 0, 1, ... once each, and hold only ids of `values`.
  void restore(const std::int32_t* cells, const Index* starts) {
    Index n = 0;
    for (Index f = 0; f < n_formats(); ++f)
      n += maps_[f].restore(cells + starts[f], starts[f + 1] - starts[f], values.size());
    std::vector<std::uint8_t> seen(n + 2);  // empty slots mark the first, and strays the last
    for (Index f = 0; f < n_formats(); ++f)
      for (Index width = formats_[f].size(), k = starts[f]; k < starts[f + 1]; k += width)
        seen[std::min<Index>(cells[k + width - 1], n) + 1] = 1;
    if (n > (1 << 30) || std::count(seen.begin() + 1, seen.end() - 1, 1) != n)
      throw std::invalid_argument("the keys do not number their attributes once each");
    size_ = static_cast<std::int32_t>(n);
  }

 private:
  struct Entry {
    Index format;
    const std::int32_t* key;
  };

  std::vector<Entry> entries() const {
    std::vector<Entry> by_attribute(size_);
    for (Index f = 0; f < n_formats(); ++f)
      maps_[f].for_each([&](const std::int32_t* key, Index a) { by_attribute[a] = {f, key}; });
    return by_attribute;
  }

  static bool starts_with(std::string_view text, std::string_view start) {
    return same_bytes(text.substr(0, start.size()), start);
  }

  // By falling first text, so the formats that begin as one does stand right before it. Then the
  // most specific leads: the one without values, and then those with the most.
  static bool precedes(const Format& a, const Format& b) {
    const auto rank = [](const Format& f) { return f.size() == 1 ? SIZE_MAX : f.size(); };
    const std::size_t rank_a = rank(a), rank_b = rank(b);
    return std::tie(a[0], rank_a, a) > std::tie(b[0], rank_b, b);
  }

  // Calls take(value) for each value in a name, and returns whether the format matches it. A value
  // may be any text, so if any split fits, the leftmost does.
  template <class Take>
  static bool split(const Format& format, std::string_view name, Take&& take) {
    if (!starts_with(name, format[0])) return false;
    name.remove_prefix(format[0].size());
    if (format.size() == 1) return name.empty();
    const std::string& last = format.back();
    if (name.size() < last.size() || name.substr(name.size() - last.size()) != last) return false;
    name.remove_suffix(last.size());
    for (std::size_t j = 1; j + 1 < format.size(); ++j) {
      const std::size_t end = name.find(format[j]);
      if (end == name.npos) return false;
      take(name.substr(0, end));
      name.remove_prefix(end + format[j].size());
    }
    take(name);
    return true;
  }

  // Returns the format of a name's canonical key, and leaves the ids of its values in `key`.
  template <class IdOf>
  Index parse(std::string_view name, std::vector<std::int32_t>& key, IdOf&& id_of) const {
    // A format that matches has a first text that sorts no later than the name.
    const auto sorts_later = [&](const Format& format) { return format[0] > name; };
    Index f =
        std::partition_point(formats_.begin(), formats_.end(), sorts_later) - formats_.begin();
    while (!split(formats_[f], name, [](std::string_view) {})) ++f;
    key.clear();
    split(formats_[f], name, [&](std::string_view value) { key.push_back(id_of(value)); });
    return f;
  }

  std::vector<Format> formats_;
  std::vector<KeyMap> maps_;                  // by format
  std::vector<bool> is_ambiguous_;            // by format
  std::array<bool, 256> starts_separator_{};  // by byte
  std::int32_t size_ = 0;
};

}  // namespace loglin
