// The complex dtypes. <complex> is slow to compile, so kernel.h brings this in only for the ops
// that declare them.
#ifndef OPWRIGHT_COMPLEX_H_
#define OPWRIGHT_COMPLEX_H_

#include <complex>

namespace ow {
using complex64 = std::complex<float>;
using complex128 = std::complex<double>;
}  // namespace ow

#endif  // OPWRIGHT_COMPLEX_H_
