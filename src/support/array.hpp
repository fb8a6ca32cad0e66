// A growing array of plain values, which may instead borrow memory, such as that of a mapped file.
#pragma once

#include <cstring>
#include <initializer_list>
#include <utility>

#include "support/basics.hpp"

namespace loglin {

// A borrowed array makes a copy of its own before it grows. Call `own` before writing to it.
template <class T>
class Array {
 public:
  Array() = default;
  explicit Array(std::size_t n, T value = {}) { resize(n, value); }
  Array(std::initializer_list<T> values) { assign(values.begin(), values.end()); }
  Array(const Array& other) { assign(other.begin(), other.end()); }
  Array(Array&& other) noexcept { swap(other); }
  Array& operator=(Array other) noexcept { return swap(other), *this; }
  ~Array() {
    if (capacity_) free_aligned(data_);
  }

  // The caller keeps the values alive.
  void borrow(const T* values, std::size_t n) {
    *this = Array();
    data_ = const_cast<T*>(values), size_ = n;
  }
  bool is_borrowed() const { return size_ > capacity_; }
  void own() {
    if (is_borrowed()) move_to(size_);
  }

  std::size_t size() const { return size_; }
  bool empty() const { return !size_; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  T& operator[](std::size_t i) { return data_[i]; }
  const T& operator[](std::size_t i) const { return data_[i]; }
  const T& back() const { return data_[size_ - 1]; }

  // Changes the size, and leaves any new values unset.
  T* resize_unset(std::size_t n) {
    if (n > capacity_) move_to(std::max(n, 2 * capacity_));
    size_ = n;
    return data_;
  }
  void resize(std::size_t n, T value = {}) {
    const std::size_t before = std::min(size_, n);
    std::fill_n(resize_unset(n) + before, n - before, value);
  }
  void assign(const T* first, const T* last) {
    size_ = 0;
    std::copy(first, last, resize_unset(last - first));
  }
  void push_back(T value) { resize_unset(size_ + 1)[size_ - 1] = value; }

  void swap(Array& other) noexcept {
    std::swap(data_, other.data_), std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

 private:
  __attribute__((noinline)) void move_to(std::size_t n) {
    if (n > std::size_t{1} << 56) throw std::bad_alloc();
    n = std::max<std::size_t>(n, 8);
    T* moved = static_cast<T*>(allocate_aligned(n * sizeof(T)));
    std::copy_n(data_, std::min(size_, n), moved);
    if (capacity_) free_aligned(data_);
    data_ = moved, capacity_ = n;
  }

  T* data_ = nullptr;
  std::size_t size_ = 0, capacity_ = 0;
};

}  // namespace loglin
