// An operation that Python has posted.
#pragma once

#include <pybind11/pybind11.h>

#include <cstdint>
#include <optional>

#include "api/python/native/held_buffers.h"
#include "weft/completion.h"

namespace weft::python {

struct Posted {
  // Adds the class to the module. It is not one of pybind11's, whose objects cost far more to make.
  static void Bind(py::module_& module);
  static py::object New();
  // Throws if the object is of another class.
  static Posted& Of(py::handle object);

  uint64_t context = 0;
  HeldBuffers held;
  std::optional<Completion> completion;
  // Null, or the set of those that are called once the operation has ended.
  py::object listeners;
};

}  // namespace weft::python
