// Everything a CPU or CUDA kernel needs. docs/kernels.md is the manual.
//
// This header is in every compilation, so it stays clear of <string>, <vector> and <iostream>.
#ifndef OPWRIGHT_KERNEL_H_
#define OPWRIGHT_KERNEL_H_

#include <opwright/context.h>
#include <opwright/csr.h>
#include <opwright/detail/register.h>
#include <opwright/floats.h>
#include <opwright/tensor.h>

// OW_KERNEL(op, Fn) registers Fn for every declared combination of types.
// OW_KERNEL(op, Fn, float, ow::float16) narrows the first type variable.
// OW_KERNEL(op, Fn, ow::Types<A, B>, ...) narrows all of them.
#define OW_KERNEL(op, ...) OW_KERNEL_FOR_##op(__VA_ARGS__)

// The build writes this for each source. It defines OW_KERNEL_FOR_<op> for the ops that it
// registers.
#if __has_include(<opwright_signatures.h>)
#include <opwright_signatures.h>
#endif

#endif  // OPWRIGHT_KERNEL_H_
