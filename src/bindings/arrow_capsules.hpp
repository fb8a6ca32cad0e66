// Puts Arrow's records into the capsules of its PyCapsule interface.
#pragma once

#include <Python.h>

#include "features/arrow.hpp"

namespace loglin {

template <class Record>
PyObject* arrow_capsule(const OwnedArrow::Shared& source, const char* name) {
  auto record = std::make_unique<Record>();
  export_arrow(source, record.get());
  return PyCapsule_New(record.release(), name, [](PyObject* capsule) {
    auto* held = static_cast<Record*>(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
    if (held->release) held->release(held);  // unless a consumer has taken it over
    delete held;
  });
}

}  // namespace loglin
