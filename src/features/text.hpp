// Counts the word n-grams of UTF-8 documents.
//
// A word is a run of two or more letters, digits or underscores, with their combining marks and any
// joiners between them. ASCII documents are lower-cased here, and others by the caller. An
// n-gram is its words joined by spaces.
#pragma once

#include <array>
#include <numeric>

#include "support/string_table.hpp"
#include "support/threads.hpp"

namespace loglin {

// A mark continues a word, but does not start one. A joiner belongs to a word only inside it.
enum CharacterClass { kSeparator, kAlphanumeric, kCombiningMark, kJoiner };

class TextCounter {
 public:
  using Classify = CharacterClass (*)(std::uint32_t code_point);

  TextCounter(Index order, Classify classify) : order_(order), classify_(classify) {
    for (int c = 0; c < 128; ++c)
      if (c == '_' || classify(c) == kAlphanumeric) lower_[c] = c >= 'A' && c <= 'Z' ? c + 32 : c;
  }

  // The text must stay alive until `count` has run.
  void add(const char* text, Index size) {
    documents_.emplace_back(text, size);
    totals_.push_back(totals_.back() + size + 16);
  }

  // Returns the number of entries. With `grow`, fills an empty table with the sorted terms.
  Index count(StringTable& table, bool grow, Threads threads) {
    threads_ = threads.for_work(20.0 * totals_.back());
    shares_.resize(threads_.count);
    parallel(threads_, [&](Worker& worker) {
      Share& share = shares_[worker.index];
      count_share(share, worker);
      share.columns.resize(share.terms.size());
      grow ? sort_terms(share) : table.find_all(share.terms.strings(), share.columns.data());
    });
    if (grow) merge_terms(table);
    Index size = 0;
    for (Share& share : shares_) {
      share.first_entry = size;
      for (std::size_t k = 0; k < share.columns.size(); ++k)
        size += share.columns[k] >= 0 ? share.seen[k].n_documents : 0;
    }
    return size;
  }

  // The number of entries that `count` would have returned if the table had held every term.
  Index n_found() const {
    Index size = 0;
    for (const Share& share : shares_) size += share.entries.size();
    return size;
  }

  // Writes the counts as compressed sparse rows, with each row's terms in order of appearance.
  void write(Index* offsets, std::int32_t* columns, std::int32_t* counts) const {
    offsets[0] = 0;
    parallel(threads_, [&](Worker& worker) {
      const Share& share = shares_[worker.index];
      Index document = worker.share(totals_.data(), documents_.size()).first;
      Index at = share.first_entry, k = 0;
      for (const Index end : share.ends) {
        for (; k < end; ++k) {
          const Entry entry = share.entries[k];
          if (share.columns[entry.term] < 0) continue;
          columns[at] = share.columns[entry.term];
          counts[at++] = entry.count;
        }
        offsets[++document] = at;
      }
    });
  }

 private:
  struct Entry {
    std::int32_t term, count;
  };
  struct Seen {
    Index entry = -1, n_documents = 0;  // the term's last entry
  };
  // What one thread finds, with terms numbered in order of appearance.
  struct Share {
    StringTable terms;
    std::vector<Seen> seen;
    std::vector<Entry> entries;
    std::vector<Index> ends;  // of each document's entries
    std::vector<std::int32_t> sorted, columns;
    Index first_entry = 0;
  };

  static int length_of(std::uint8_t first_byte) {
    return first_byte < 0xe0 ? 2 : first_byte < 0xf0 ? 3 : 4;
  }

  // The class of the character that starts at byte i, which may be the end of the text.
  CharacterClass class_at(std::string_view text, std::size_t i) const {
    const std::uint8_t byte = i < text.size() ? text[i] : 0;
    if (byte < 128) return lower_[byte] ? kAlphanumeric : kSeparator;
    const int length = length_of(byte);
    std::uint32_t code_point = byte & (0x7f >> length);
    for (int k = 1; k < length; ++k) code_point = code_point << 6 | (text[i + k] & 0x3f);
    return classify_(code_point);
  }

  // Splits a text into words. The ASCII path is branch-free, since word ends are unpredictable.
  void split(std::string_view text, Strings& words) const {
    words.bytes.resize(std::max(words.bytes.size(), text.size() + 4));
    words.offsets.resize(text.size() / 2 + 3);
    char* out = words.bytes.data();
    Index *ends = words.offsets.data(), size = 0, n_words = 0, n_letters = 0, start = 0;
    for (std::size_t i = 0; i <= text.size(); ++i) {
      const std::uint8_t byte = i < text.size() ? text[i] : 0;
      Index letter;
      if (byte < 128) {
        out[size] = lower_[byte];
        size += letter = lower_[byte] != 0;
      } else {
        const int length = length_of(byte);
        CharacterClass found = class_at(text, i);
        if (found == kJoiner) {
          const CharacterClass next = class_at(text, i + length);
          found = next == kAlphanumeric || next == kCombiningMark ? kCombiningMark : kSeparator;
        }
        letter = found == kAlphanumeric || (found == kCombiningMark && n_letters > 0);
        std::memcpy(out + size, &text[i], length);
        size += letter * length;
        i += length - 1;
      }
      const Index ended = !letter & (n_letters >= 2);
      ends[n_words + 1] = size;
      n_words += ended;
      start += (size - start) & -ended;
      size -= (size - start) & (letter - 1);  // forgets a word of one letter
      n_letters = (n_letters + 1) & -letter;
    }
    words.end = size;
    words.offsets.resize(n_words + 1);
  }

  void count_share(Share& share, Worker& worker) const {
    Strings words, phrases;
    std::vector<std::int32_t> ids;
    const auto [first, last] = worker.share(totals_.data(), documents_.size());
    share.entries.reserve((totals_[last] - totals_[first]) / 8);
    for (Index d = first; d < last; ++d) {
      const Index first_entry = share.entries.size();
      const auto tally = [&](const Strings& terms) {
        ids.resize(terms.size());
        share.terms.add_all(terms, ids.data());
        share.seen.resize(share.terms.size());
        Index size = share.entries.size();
        share.entries.resize(size + ids.size());
        for (const std::int32_t id : ids) {
          Seen& seen = share.seen[id];
          const Index fresh = seen.entry < first_entry;
          seen.entry += (size - seen.entry) & -fresh;
          seen.n_documents += fresh;
          size += fresh;
          share.entries[seen.entry].term = id;
          ++share.entries[seen.entry].count;
        }
        share.entries.resize(size);
        worker.tick(100 * terms.size() + 100);
      };
      split(documents_[d], words);
      tally(words);
      for (Index n = 2; n <= std::min(order_, words.size()); ++n) {
        phrases.clear();
        for (Index k = 0; k + n <= words.size(); ++k) {
          for (Index j = k; j + 1 < k + n; ++j) {
            phrases.extend(words[j]);
            phrases.extend(" ");
          }
          phrases.push(words[k + n - 1]);
        }
        tally(phrases);
      }
      share.ends.push_back(share.entries.size());
    }
  }

  // Most comparisons are settled by the first eight bytes, held as a number.
  static void sort_terms(Share& share) {
    std::vector<std::pair<std::uint64_t, std::int32_t>> keys(share.terms.size());
    for (std::int32_t k = 0; k < share.terms.size(); ++k) {
      const std::string_view term = share.terms[k];
      keys[k].second = k;
      for (std::size_t j = 0; j < 8; ++j)
        keys[k].first = keys[k].first << 8 | (j < term.size() ? term[j] & 0xff : 0);
    }
    std::sort(keys.begin(), keys.end(), [&](const auto& a, const auto& b) {
      return a.first != b.first ? a.first < b.first : share.terms[a.second] < share.terms[b.second];
    });
    for (const auto& key : keys) share.sorted.push_back(key.second);
  }

  void merge_terms(StringTable& table) {
    Strings merged;
    std::vector<std::size_t> next(shares_.size());
    const auto head = [&](std::size_t s) { return shares_[s].terms[shares_[s].sorted[next[s]]]; };
    while (true) {
      std::size_t least = shares_.size();
      for (std::size_t s = 0; s < shares_.size(); ++s)
        if (next[s] < shares_[s].sorted.size() &&
            (least == shares_.size() || head(s) < head(least)))
          least = s;
      if (least == shares_.size()) break;
      if (merged.size() == 0 || merged[merged.size() - 1] != head(least)) merged.push(head(least));
      Share& share = shares_[least];
      share.columns[share.sorted[next[least]++]] = static_cast<std::int32_t>(merged.size() - 1);
    }
    std::vector<std::int32_t> ids(merged.size());
    table.reserve(merged.size());
    table.add_all(merged, ids.data());
  }

  const Index order_;
  const Classify classify_;
  std::array<char, 128> lower_{};  // 0 for characters that end a word
  std::vector<std::string_view> documents_;
  std::vector<Index> totals_{0};  // running total of the documents' cost
  std::vector<Share> shares_;
  Threads threads_{};
};

}  // namespace loglin
