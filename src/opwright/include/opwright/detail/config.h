#ifndef OPWRIGHT_DETAIL_CONFIG_H_
#define OPWRIGHT_DETAIL_CONFIG_H_

// Marks a function that both host and device code may call.
#if defined(__CUDACC__)
#define OW_FN __host__ __device__ __forceinline__
#elif defined(__HIP__)
#define OW_FN __attribute__((host, device, always_inline)) inline
#else
#define OW_FN inline __attribute__((always_inline))
#endif

// 1 while code is compiled for a GPU.
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define OW_DEVICE_CODE 1
#else
#define OW_DEVICE_CODE 0
#endif

// Unrolls the loop that follows, whose count is a small constant.
#if OW_DEVICE_CODE || defined(__clang__)
#define OW_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define OW_UNROLL
#else
#define OW_UNROLL _Pragma("GCC unroll 16")
#endif

// The device code being compiled: 90 for sm_90, sm_90a and compute_90, and 0 in host code.
#ifdef __CUDA_ARCH__
#define OW_CUDA_ARCH (__CUDA_ARCH__ / 10)
#else
#define OW_CUDA_ARCH 0
#endif

// OW_CUDA_FAMILY(120) holds where the features of sm_120f exist: in 120f, 120a, 121f and 121a.
#ifdef __CUDA_ARCH_FAMILY_SPECIFIC__
#define OW_DETAIL_FAMILY(arch) ((arch) == 101 ? 11 : (arch) / 10)
#define OW_CUDA_FAMILY(arch) \
  (OW_DETAIL_FAMILY(OW_CUDA_ARCH) == OW_DETAIL_FAMILY(arch) && OW_CUDA_ARCH >= (arch))
#else
#define OW_CUDA_FAMILY(arch) 0
#endif

// The lowest x86-64 level that covers what the compiler may emit, and 0 on other processors.
#if !defined(__x86_64__)
#define OW_X86_LEVEL 0
#elif defined(__AVX512F__)
#define OW_X86_LEVEL 4
#elif defined(__AVX__) || defined(__BMI__) || defined(__BMI2__) || defined(__LZCNT__) || \
    defined(__MOVBE__)
#define OW_X86_LEVEL 3
#elif defined(__SSE3__) || defined(__POPCNT__)
#define OW_X86_LEVEL 2
#else
#define OW_X86_LEVEL 1
#endif

#endif  // OPWRIGHT_DETAIL_CONFIG_H_
