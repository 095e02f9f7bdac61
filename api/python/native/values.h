// Turns the package's values into libweft's and back, without running Python code: that would cost
// a short operation more than all the rest of it. Everything here is called with the GIL held.
#pragma once

#include <pybind11/pybind11.h>

#include <cstdint>
#include <exception>
#include <optional>
#include <string_view>

#include "api/python/native/parts.h"
#include "weft/completion.h"

namespace weft::python {

namespace py = pybind11;

using Number = std::optional<uint64_t>;

// The package calls this once, before it makes an endpoint.
void UseClasses(py::handle peer, py::handle completion, py::handle selection,
                py::handle remote_memory, py::handle region);

// Throws the pending exception if `object` is null.
py::object Own(PyObject* object);
// Messages can quote what a peer sent, which need not be UTF-8.
py::object Text(std::string_view text);
// Sets the Python exception that stands for an Error, and rethrows anything else.
void TranslateError(std::exception_ptr thrown);

// `what` names the argument, should it be wrong.
uint64_t ToUnsigned(const char* what, py::handle value);
inline Number ToOptionalUnsigned(const char* what, py::handle value) {
  return value.is_none() ? Number() : ToUnsigned(what, value);
}
bool ToBool(py::handle value);
// The peer must be one of this endpoint's.
Peer ToPeer(py::handle endpoint, py::handle peer);

struct SelectionValue {
  py::object memory;
  py::object owner;  // It keeps `parts`.
  const Parts* parts = nullptr;
};
// Whatever is no Selection stands for all of itself, and has no parts.
SelectionValue ToSelection(py::handle value);

struct RemoteMemoryValue {
  Peer peer;
  uint64_t key = 0;
};
std::optional<RemoteMemoryValue> ToRemoteMemory(py::handle endpoint, py::handle value);
bool IsRegion(py::handle value);

// Returns a Completion, or raises its error.
py::object Conclude(py::handle endpoint, const Completion& completion);

inline bool IsList(py::handle value) {
  return PyList_Check(value.ptr()) || PyTuple_Check(value.ptr());
}

// A visit may run Python code that changes the list.
template <typename Visit>
void ForEachItem(py::handle list, Visit visit) {
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(list.ptr()); ++i) {
    visit(py::reinterpret_borrow<py::object>(PySequence_Fast_GET_ITEM(list.ptr(), i)));
  }
}

}  // namespace weft::python
