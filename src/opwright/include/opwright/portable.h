// Kernels that are written once, for every device. docs/portable.md is the manual.
#ifndef OPWRIGHT_PORTABLE_H_
#define OPWRIGHT_PORTABLE_H_

#include <opwright/kernel.h>
#include <opwright/portable/exact.h>

OW_DETAIL_BEGIN_EXACT

#include <opwright/portable/functions.h>
#include <opwright/portable/plan.h>
#include <opwright/portable/views.h>

#if defined(OW_RECORD)
#include <opwright/portable/record.h>
#elif defined(__CUDACC__) || defined(__HIP__)
#include <opwright/portable/simt/launch.h>
#else
#include <opwright/portable/cpu/launch.h>
#endif

#include <opwright/portable/indexing.h>
#include <opwright/portable/steps.h>

OW_DETAIL_END_EXACT

// For the functors that follow.
#ifdef OW_DETAIL_EXACT_FUNCTION
#undef OW_FN
#define OW_FN OW_DETAIL_EXACT_FUNCTION inline __attribute__((always_inline))
#endif

#endif  // OPWRIGHT_PORTABLE_H_
