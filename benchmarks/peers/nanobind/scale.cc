#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

namespace nb = nanobind;
using Input = nb::ndarray<const float, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Output = nb::ndarray<nb::numpy, float, nb::ndim<1>>;

Output Scale(Input x, double alpha) {
  const size_t n = x.shape(0);
  float* out = new float[n];
  for (size_t i = 0; i < n; ++i) out[i] = float(alpha) * x.data()[i];
  return Output(out, {n}, nb::capsule(out, [](void* data) noexcept { delete[] (float*)data; }));
}

NB_MODULE(scale_nanobind, module) { module.def("scale", &Scale); }
