// The records of Arrow's C data interface, and ones that own what they describe, for export.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "support/array.hpp"

namespace loglin {

struct ArrowSchema {
  const char *format, *name, *metadata;
  std::int64_t flags, n_children;
  ArrowSchema **children, *dictionary;
  void (*release)(ArrowSchema*);
  void* private_data;
};

struct ArrowArray {
  std::int64_t length, null_count, offset, n_buffers, n_children;
  const void** buffers;
  ArrowArray **children, *dictionary;
  void (*release)(ArrowArray*);
  void* private_data;
};

struct ArrowArrayStream {
  int (*get_schema)(ArrowArrayStream*, ArrowSchema*);
  int (*get_next)(ArrowArrayStream*, ArrowArray*);
  const char* (*get_last_error)(ArrowArrayStream*);
  void (*release)(ArrowArrayStream*);
  void* private_data;
};

// An array that never changes once it is built. Each export shares it, and needs nothing of Python,
// so a consumer may release it on any thread and at any time.
struct OwnedArrow {
  using Shared = std::shared_ptr<OwnedArrow>;

  std::string format, name;
  Index length = 0, null_count = 0;
  std::vector<Array<char>> buffers;  // the first is empty if nothing is null
  std::vector<Shared> children;
  Shared dictionary;

  void add_buffer(const char* data, Index size) {
    buffers.emplace_back(size + 1).assign(data, data + size);
  }
};

template <class Record>
struct ArrowExport {
  OwnedArrow::Shared source;
  std::vector<Record> parts;  // the children, and then any dictionary
  std::vector<Record*> children;
  std::vector<const void*> buffers;

  ~ArrowExport() {
    for (Record& part : parts)
      if (part.release) part.release(&part);
  }
};

template <class Record>
void export_arrow(const OwnedArrow::Shared& source, Record* out) {
  auto held = std::make_unique<ArrowExport<Record>>();
  held->source = source;
  held->parts.resize(source->children.size() + bool(source->dictionary));
  for (std::size_t k = 0; k < source->children.size(); ++k)
    export_arrow(source->children[k], held->children.emplace_back(&held->parts[k]));
  *out = {};
  if (source->dictionary) export_arrow(source->dictionary, out->dictionary = &held->parts.back());
  out->n_children = held->children.size(), out->children = held->children.data();
  if constexpr (std::is_same_v<Record, ArrowSchema>) {
    constexpr std::int64_t kNullable = 2;
    out->format = source->format.c_str(), out->name = source->name.c_str(), out->flags = kNullable;
  } else {
    for (const Array<char>& buffer : source->buffers) held->buffers.push_back(buffer.data());
    if (!source->null_count) held->buffers.at(0) = nullptr;
    out->length = source->length, out->null_count = source->null_count;
    out->n_buffers = held->buffers.size(), out->buffers = held->buffers.data();
  }
  out->private_data = held.release();
  out->release = [](Record* self) {
    delete static_cast<ArrowExport<Record>*>(self->private_data);
    self->release = nullptr;
  };
}

// A stream of one chunk.
inline void export_arrow(const OwnedArrow::Shared& source, ArrowArrayStream* out) {
  struct Held {
    OwnedArrow::Shared source;
    bool is_spent;
  };
  out->private_data = new Held{source, false};
  out->get_schema = [](ArrowArrayStream* self, ArrowSchema* schema) noexcept {
    return export_arrow(static_cast<Held*>(self->private_data)->source, schema), 0;
  };
  out->get_next = [](ArrowArrayStream* self, ArrowArray* chunk) noexcept {
    Held& held = *static_cast<Held*>(self->private_data);
    chunk->release = nullptr;
    if (!std::exchange(held.is_spent, true)) export_arrow(held.source, chunk);
    return 0;
  };
  out->get_last_error = [](ArrowArrayStream*) -> const char* { return nullptr; };
  out->release = [](ArrowArrayStream* self) {
    delete static_cast<Held*>(self->private_data);
    self->release = nullptr;
  };
}

}  // namespace loglin
