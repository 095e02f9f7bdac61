// Python's buffers, held so that they can be neither freed nor resized.
#pragma once

#include <pybind11/pybind11.h>

#include <list>
#include <string>
#include <string_view>
#include <utility>

#include "weft/buffer.h"
#include "weft/status.h"

namespace weft::python {

namespace py = pybind11;

class HeldBuffers {
 public:
  HeldBuffers() = default;
  HeldBuffers(const HeldBuffers&) = delete;
  HeldBuffers& operator=(const HeldBuffers&) = delete;
  ~HeldBuffers() { Release(); }

  void Release() {
    if (std::exchange(has_first_, false)) PyBuffer_Release(&first_);
    if (others_.empty()) return;
    for (Py_buffer& view : std::exchange(others_, {})) PyBuffer_Release(&view);
  }

  const Py_buffer& Add(py::handle object, bool writable) {
    Py_buffer& view = has_first_ ? others_.emplace_back() : first_;
    if (PyObject_GetBuffer(object.ptr(), &view, PyBUF_RECORDS_RO) != 0) {
      // NumPy has no format for some types, such as dates and bfloat16, but gives their bytes.
      PyErr_Clear();
      if (PyObject_GetBuffer(object.ptr(), &view, PyBUF_STRIDES) != 0) {
        if (has_first_) others_.pop_back();
        throw py::error_already_set();
      }
    }
    has_first_ = true;
    if (writable && view.readonly != 0) {
      Refuse(object, "is read-only, but Weft must write to it; use a writable array or bytearray");
    }
    if (view.format != nullptr ? HoldsObjects(view.format) : HasObjectType(object)) {
      Refuse(object, "holds Python objects, whose bytes are only pointers; use a plain type");
    }
    return view;
  }

  // For uses that count offsets in the object's bytes.
  Buffer AddContiguous(py::handle object, bool writable) {
    const Py_buffer& view = Add(object, writable);
    if (PyBuffer_IsContiguous(&view, 'C') == 0) {
      Refuse(object,
             "is not C-contiguous, so its bytes have no offsets; use the array that it is a view "
             "of, or copy it with numpy.ascontiguousarray()");
    }
    return {view.buf, static_cast<size_t>(view.len)};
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

  // A Py_buffer can point into itself, so it must not move. The first takes no allocation.
  Py_buffer first_{};
  bool has_first_ = false;
  std::list<Py_buffer> others_;
};

}  // namespace weft::python
