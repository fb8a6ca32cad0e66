// Takes attributes' names apart again, into the values that a template would spell them from.
#pragma once

#include "features/templates.hpp"

namespace loglin {

// Values may hold the very text that parts them, so a name can have several readings.
class Readings {
 public:
  // `values` numbers the strings of each view.
  Readings(const Template& pattern, std::vector<StringTable>& values)
      : pattern_(pattern), values_(values) {}

  // False if the name has too many.
  bool add(std::string_view name, Index attribute) {
    const std::string& start = text_before(0);
    budget_ = 4096;
    if (name.size() >= start.size() && same_bytes(name.substr(0, start.size()), start))
      take_apart(0, name, attribute);
    return budget_ >= 0;
  }

  std::vector<std::int32_t> attributes;  // of each reading
  std::vector<std::int32_t> digits;      // reading x reference: the value's number, plus 1

 private:
  const std::string& text_before(std::size_t k) const {
    return k < pattern_.references.size() ? pattern_.references[k].before : pattern_.after;
  }

  // Lists every way in which `rest` is the template from reference k on.
  void take_apart(std::size_t k, std::string_view rest, Index attribute) {
    if (--budget_ < 0) return;
    if (k == pattern_.references.size()) {
      if (rest != pattern_.after) return;
      attributes.push_back(static_cast<std::int32_t>(attribute));
      digits.insert(digits.end(), pending_.begin(), pending_.end());
      return;
    }
    rest.remove_prefix(text_before(k).size());
    const std::string& next = text_before(k + 1);
    if (rest.size() < next.size()) return;
    const bool last = k + 1 == pattern_.references.size();
    for (std::size_t end = rest.find(next, last ? rest.size() - next.size() : 0);
         end != rest.npos && budget_ >= 0; end = rest.find(next, end + 1)) {
      pending_.push_back(values_[pattern_.references[k].view].add(rest.substr(0, end)) + 1);
      take_apart(k + 1, rest.substr(end), attribute);
      pending_.pop_back();
    }
  }

  const Template& pattern_;
  std::vector<StringTable>& values_;
  std::vector<std::int32_t> pending_;
  Index budget_ = 0;
};

}  // namespace loglin
