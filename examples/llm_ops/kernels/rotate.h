// The arithmetic of rotary_embedding, for every device.
#pragma once

#include <opwright/kernel.h>

template <class T>
OW_FN void Rotate(T& a, T& b, const T& cos, const T& sin) {
  using F = ow::Compute<T>;
  const F x = a, y = b, c = cos, s = sin;
  a = T(x * c - y * s);
  b = T(y * c + x * s);
}
