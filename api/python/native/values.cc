#include "api/python/native/values.h"

#include <array>
#include <bit>
#include <string>

namespace weft::python {
namespace {

// A dataclass with slots. Its fields are reached by their descriptors, in the order named here.
template <size_t kFields>
class Record {
 public:
  Record() = default;
  Record(py::handle type, const std::array<const char*, kFields>& names)
      : type_(reinterpret_cast<PyTypeObject*>(type.inc_ref().ptr())) {
    for (size_t i = 0; i < kFields; ++i) {
      fields_[i] = py::getattr(type, names[i]).release().ptr();
      if (!Py_IS_TYPE(fields_[i], &PyMemberDescr_Type)) throw py::type_error("it needs slots");
    }
  }

  bool Describes(py::handle value) const { return PyObject_TypeCheck(value.ptr(), type_) != 0; }

  py::object Get(py::handle value, size_t field) const {
    return Own(PyMemberDescr_Type.tp_descr_get(fields_[field], value.ptr(), nullptr));
  }

  py::object Make(const std::array<py::handle, kFields>& values) const {
    py::object made = Own(type_->tp_alloc(type_, 0));
    for (size_t i = 0; i < kFields; ++i) {
      if (PyMemberDescr_Type.tp_descr_set(fields_[i], made.ptr(), values[i].ptr()) != 0) {
        throw py::error_already_set();
      }
    }
    return made;
  }

 private:
  PyTypeObject* type_ = nullptr;
  std::array<PyObject*, kFields> fields_{};
};

// The references in here are never given back, since threads may use them while Python exits.
struct Classes {
  Record<2> peer;
  Record<6> completion;
  Record<2> selection;
  Record<2> remote_memory;
  PyTypeObject* region = nullptr;
  std::array<PyObject*, kOperationCount> kinds{};
} classes;

py::object FromUnsigned(uint64_t number) { return Own(PyLong_FromUnsignedLong(number)); }

py::object MakeError(ErrorCode code, std::string_view message) {
  return py::module_::import("weft.errors").attr("class_of")(static_cast<int>(code))(Text(message));
}

void Raise(py::handle error) { PyErr_SetObject(error.get_type().ptr(), error.ptr()); }

}  // namespace

void UseClasses(py::handle peer, py::handle completion, py::handle selection,
                py::handle remote_memory, py::handle region) {
  classes.peer = {peer, {"_endpoint", "_number"}};
  classes.completion = {completion, {"size", "message_size", "tag", "data", "_peer", "kind"}};
  classes.selection = {selection, {"memory", "_parts"}};
  classes.remote_memory = {remote_memory, {"peer", "key"}};
  classes.region = reinterpret_cast<PyTypeObject*>(region.inc_ref().ptr());
  for (size_t i = 0; i < classes.kinds.size(); ++i) {
    classes.kinds[i] = Text(OperationName(static_cast<Operation>(i))).release().ptr();
  }
}

py::object Own(PyObject* object) {
  if (object == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(object);
}

py::object Text(std::string_view text) {
  return Own(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): pybind11 fixes the signature.
void TranslateError(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const Error& error) {
    try {
      Raise(MakeError(error.code(), error.what()));
    } catch (py::error_already_set& interruption) {
      interruption.restore();
    }
  }
}

uint64_t ToUnsigned(const char* what, py::handle value) {
  if (PyLong_CheckExact(value.ptr())) {
    const uint64_t number = PyLong_AsUnsignedLong(value.ptr());
    if (number != UINT64_MAX) return number;
    PyErr_Clear();
  }
  if (const py::object index = py::reinterpret_steal<py::object>(PyNumber_Index(value.ptr()))) {
    const uint64_t number = PyLong_AsUnsignedLong(index.ptr());
    if (PyErr_Occurred() == nullptr) return number;
  }
  // The package has the words for what is wrong with it.
  PyErr_Clear();
  return py::module_::import("weft._arguments").attr("unsigned")(what, value).cast<uint64_t>();
}

bool ToBool(py::handle value) {
  const int truth = PyObject_IsTrue(value.ptr());
  if (truth < 0) throw py::error_already_set();
  return truth != 0;
}

Peer ToPeer(py::handle endpoint, py::handle peer) {
  if (!classes.peer.Describes(peer)) {
    throw py::type_error(std::string("expected a Peer from Endpoint.resolve(), not ") +
                         Py_TYPE(peer.ptr())->tp_name);
  }
  if (!classes.peer.Get(peer, 0).is(endpoint)) {
    throw Error(ErrorCode::kInvalidArgument,
                "this peer is another endpoint's; resolve its address here");
  }
  return std::bit_cast<Peer>(ToUnsigned("a peer", classes.peer.Get(peer, 1)));
}

SelectionValue ToSelection(py::handle value) {
  if (!classes.selection.Describes(value)) return {py::reinterpret_borrow<py::object>(value)};
  SelectionValue selection{classes.selection.Get(value, 0), classes.selection.Get(value, 1)};
  selection.parts = &selection.owner.cast<const Parts&>();
  return selection;
}

std::optional<RemoteMemoryValue> ToRemoteMemory(py::handle endpoint, py::handle value) {
  if (!classes.remote_memory.Describes(value)) return std::nullopt;
  return RemoteMemoryValue{ToPeer(endpoint, classes.remote_memory.Get(value, 0)),
                           ToUnsigned("key", classes.remote_memory.Get(value, 1))};
}

bool IsRegion(py::handle value) { return PyObject_TypeCheck(value.ptr(), classes.region) != 0; }

py::object Conclude(py::handle endpoint, const Completion& completion) {
  const auto number = std::bit_cast<uint64_t>(completion.peer);
  py::object made = classes.completion.Make({
      FromUnsigned(completion.size),
      FromUnsigned(completion.message_size),
      completion.tagged ? FromUnsigned(completion.tag) : py::none(),
      completion.has_data ? FromUnsigned(completion.data) : py::none(),
      number != 0 ? classes.peer.Make({endpoint, FromUnsigned(number)}) : py::none(),
      classes.kinds.at(static_cast<size_t>(completion.operation)),
  });
  if (completion.status.ok()) return made;
  const py::object error = MakeError(completion.status.code(), completion.status.message());
  error.attr("completion") = made;
  Raise(error);
  throw py::error_already_set();
}

}  // namespace weft::python
