// Python's buffers, held so that they can be neither freed nor resized.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstdint>
#include <list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/buffer.h"
#include "weft/status.h"

namespace weft::python {

namespace py = pybind11;

// Offsets and sizes within some memory. Without a list, all of it.
using Ranges = std::optional<std::vector<std::pair<uint64_t, uint64_t>>>;
// Objects with the buffer protocol, and the part of each that is meant.
using Pieces = std::vector<std::pair<py::object, Ranges>>;

class HeldBuffers {
 public:
  HeldBuffers() = default;
  HeldBuffers(const HeldBuffers&) = delete;
  HeldBuffers& operator=(const HeldBuffers&) = delete;
  ~HeldBuffers() { Release(); }

  void Release() {
    for (Py_buffer& view : std::exchange(views_, {})) PyBuffer_Release(&view);
  }

  Buffer Add(py::handle object, bool writable) {
    Py_buffer& view = views_.emplace_back();
    if (PyObject_GetBuffer(object.ptr(), &view, PyBUF_RECORDS_RO) != 0) {
      // NumPy has no format for some types, such as dates and bfloat16, but gives their bytes.
      PyErr_Clear();
      if (PyObject_GetBuffer(object.ptr(), &view, PyBUF_STRIDES) != 0) {
        views_.pop_back();
        throw py::error_already_set();
      }
    }
    if (writable && view.readonly != 0) {
      Refuse(object, "is read-only, but Weft must write to it; use a writable array or bytearray");
    }
    if (PyBuffer_IsContiguous(&view, 'C') == 0) {
      Refuse(object,
             "is not C-contiguous; copy it with numpy.ascontiguousarray(), or name its parts "
             "with weft.pages()");
    }
    if (view.format != nullptr ? HoldsObjects(view.format) : HasObjectType(object)) {
      Refuse(object, "holds Python objects, whose bytes are only pointers; use a plain type");
    }
    return {view.buf, static_cast<size_t>(view.len)};
  }

  template <typename Piece>
  std::vector<Piece> AddAll(const Pieces& pieces) {
    std::vector<Piece> all;
    for (const auto& [object, ranges] : pieces) {
      const Buffer whole = Add(object, std::is_same_v<Piece, Buffer>);
      if (!ranges) {
        all.emplace_back(whole.data(), whole.size());
        continue;
      }
      for (const auto& [offset, size] : *ranges) {
        if (offset > whole.size() || size > whole.size() - offset) {
          throw Error(ErrorCode::kOutOfRange, std::to_string(size) + " bytes at offset " +
                                                  std::to_string(offset) +
                                                  " lie outside the local buffer of " +
                                                  std::to_string(whole.size()) + " bytes");
        }
        all.emplace_back(whole.data() + offset, size);
      }
    }
    return all;
  }

 private:
  [[noreturn]] static void Refuse(py::handle object, const char* reason) {
    throw Error(ErrorCode::kInvalidArgument,
                std::string("this ") + Py_TYPE(object.ptr())->tp_name + " " + reason);
  }

  // In a format of the struct module, the names of fields stand between colons.
  static bool HoldsObjects(std::string_view format) {
    bool in_name = false;
    for (const char letter : format) {
      if (letter == ':') in_name = !in_name;
      if (letter == 'O' && !in_name) return true;
    }
    return false;
  }

  static bool HasObjectType(py::handle array) {
    return py::bool_(py::getattr(py::getattr(array, "dtype", py::none()), "hasobject", py::none()));
  }

  // A Py_buffer can point into itself, so it must not move.
  std::list<Py_buffer> views_;
};

}  // namespace weft::python
