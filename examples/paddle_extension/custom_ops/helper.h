#pragma once

#include <vector>

#include "paddle/extension.h"

// Graphs call static_op_NAME, and eager code calls the pybind11 function NAME.
#define PD_BUILD_STATIC_OP(name) PD_BUILD_OP(static_op_##name)
#define PD_BUILD_STATIC_GRAD_OP(name) PD_BUILD_GRAD_OP(static_op_##name)

inline void CheckPlace(const paddle::Tensor& x) {
#ifndef PADDLE_WITH_CUDA
  PD_CHECK(x.is_cpu(), "this library was built for the CPU only");
#endif
  PD_CHECK(x.is_cpu() || x.is_gpu(), "the tensor must be on the CPU or a GPU");
}

std::vector<paddle::Tensor> SquaredRelu(const paddle::Tensor& x);
