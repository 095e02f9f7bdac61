#include "api/python/native/posted.h"

#include <memory>

#include "api/python/native/values.h"

namespace weft::python {
namespace {

struct PostedObject : PyObject {
  Posted posted;
};

PyTypeObject* posted_type = nullptr;

Posted& Inside(PyObject* object) { return static_cast<PostedObject*>(object)->posted; }

void Free(PyObject* object) {
  std::destroy_at(&Inside(object));
  PyObject_Free(object);
  Py_DECREF(posted_type);
}

PyObject* Done(PyObject* self, PyObject* /*unused*/) {
  return PyBool_FromLong(Inside(self).completion ? 1 : 0);
}

PyObject* Listeners(PyObject* self, PyObject* /*unused*/) {
  // Making a set can run the collector, and so another thread that also wants one.
  auto made = py::reinterpret_steal<py::object>(PySet_New(nullptr));
  py::object& listeners = Inside(self).listeners;
  if (!listeners) listeners = std::move(made);
  return listeners.inc_ref().ptr();
}

}  // namespace

void Posted::Bind(py::module_& module) {
  static PyMethodDef methods[] = {
      {"done", Done, METH_NOARGS, nullptr}, {"listeners", Listeners, METH_NOARGS, nullptr}, {}};
  PyType_Slot slots[] = {
      {Py_tp_dealloc, reinterpret_cast<void*>(Free)}, {Py_tp_methods, methods}, {}};
  PyType_Spec spec{"weft._native.Posted", sizeof(PostedObject), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  py::object type = Own(PyType_FromSpec(&spec));
  module.attr("Posted") = type;
  posted_type = reinterpret_cast<PyTypeObject*>(type.release().ptr());
}

py::object Posted::New() {
  py::object made = Own(PyObject_New(PyObject, posted_type));
  std::construct_at(&Inside(made.ptr()));
  return made;
}

Posted& Posted::Of(py::handle object) {
  if (!Py_IS_TYPE(object.ptr(), posted_type)) throw py::type_error("expected a posted operation");
  return Inside(object.ptr());
}

}  // namespace weft::python
