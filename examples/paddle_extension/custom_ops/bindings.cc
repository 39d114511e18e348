#include "helper.h"

PYBIND11_MODULE(tiny_serve_ops, m) {
  m.def("squared_relu", &SquaredRelu, pybind11::arg("x"), "The square of each positive element.");
}
