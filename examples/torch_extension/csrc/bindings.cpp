#include <torch/csrc/utils/pybind.h>

static int64_t CountPositive(const at::Tensor& x, double above) { return x.gt(above).sum().item<int64_t>(); }

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("count_positive", &CountPositive, pybind11::arg("x"), pybind11::arg("above") = 0.0);
}
