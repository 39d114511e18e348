#include "elements.h"

// One work-item moves the window on.
#define NEXT_SCALE(T)                                                                        \
  __kernel void next_scale_##T(TENSOR(float, current), TENSOR(T, last), TENSOR(T, window),   \
                               long size, long step, TENSOR(T, scale)) {                     \
    const float now = *START(current), removed = LOAD_##T(START(window), step % size);       \
    float next = LOAD_##T(START(last), 0);                                                   \
    STORE_##T(START(window), step % size, now);                                              \
    if (next < now) {                                                                        \
      next = now;                                                                            \
    } else if (fabs(removed - next) < 1e-6f) {                                               \
      next = 0;                                                                              \
      for (long i = 0; i < min(step, size); ++i)                                             \
        next = fmax(next, fabs(LOAD_##T(START(window), i)));                                 \
    }                                                                                        \
    STORE_##T(START(scale), 0, next);                                                        \
  }

// These pass NaN on.
static float between(float x, float low, float high) {
  return x < low ? low : x > high ? high : x;
}

static float quantized(float x, float scale, float most, int round_type) {
  const float factor = most * (1 / (scale <= 1e-30f ? scale + 1e-6f : scale));
  return round_type == 0 ? between(rint(factor * x), -most - 1, most)
                         : round(factor * between(x, -scale, scale));
}

#define QUANTIZE(T)                                                                          \
  __kernel void quantize_##T(TENSOR(T, x), TENSOR(T, scale), float most, int round_type,     \
                             TENSOR(T, out)) {                                               \
    const long i = get_global_id(0);                                                         \
    STORE_##T(START(out), i,                                                                 \
              quantized(LOAD_##T(START(x), i), LOAD_##T(START(scale), 0), most, round_type)); \
  }

NEXT_SCALE(float)
NEXT_SCALE(half)
QUANTIZE(float)
QUANTIZE(half)
