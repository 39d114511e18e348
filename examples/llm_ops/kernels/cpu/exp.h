// An exp that vectorises. A call to std::exp keeps its loop scalar.
#pragma once

#include <opwright/kernel.h>

#include <cmath>
#include <cstring>

OW_FN float PowerOfTwo(int32_t n) {
  const int32_t bits = (n + 127) << 23;
  float power;
  std::memcpy(&power, &bits, sizeof power);
  return power;
}

// e^x = 2^n e^r, where n is the integer nearest to x / ln 2 and r is small.
OW_FN float Exp(float x) {
  // Beyond these bounds the result is 0 or infinity. NaN fails the first comparison.
  const float above = x > -104.f ? x : -104.f;
  const float bounded = above < 89.f ? above : 89.f;
  const int32_t n = int32_t(bounded * 1.44269504f + 150.5f) - 150;
  // ln 2 comes in two parts. The first is short, so its product with n is exact.
  const float r = bounded - n * 0.693145752f - n * 1.42860677e-6f;
  const float tail = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)));
  const float series = 1 + r * (1 + r * (1.f / 2 + r * (1.f / 6 + r * tail)));
  // 2^n may not be a float itself, but each half of it is.
  const float result = series * PowerOfTwo(n >> 1) * PowerOfTwo(n - (n >> 1));
  return std::isnan(x) ? x : result;
}

inline double Exp(double x) { return std::exp(x); }
