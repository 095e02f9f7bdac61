#pragma once

#include <pybind11/pybind11.h>

namespace weft::python {

// Adds the methods that start operations and take their results to the class of endpoints.
void BindCalls(pybind11::handle endpoint_class);

}  // namespace weft::python
