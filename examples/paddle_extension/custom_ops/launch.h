// The launchers take plain pointers, so the .cu files compile without Paddle's headers.
#pragma once

#include <cstdint>

struct CUstream_st;

void LaunchSquaredRelu(const float* x, float* out, int64_t n, CUstream_st* stream);
void LaunchSquaredReluGrad(const float* x, const float* out_grad, float* x_grad, int64_t n,
                           CUstream_st* stream);
void LaunchAddScalar(float* x, float value, int64_t n, CUstream_st* stream);
void LaunchRoundToE4M3(const float* x, float* out, int64_t n, CUstream_st* stream);
void LaunchRoundToE5M2(const float* x, float* out, int64_t n, CUstream_st* stream);
