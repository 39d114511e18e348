#include <opwright/kernel.h>
#include <unistd.h>

#include <cstdlib>

using ow::Context, ow::In, ow::Out;

// Doubles x, and then does one thing wrong.
#define DOUBLING(name, mistake)                        \
  template <class T>                                   \
  void name##_(Context&, In<T> x, Out<T> out) {        \
    const int64_t n = x.size();                        \
    for (int64_t i = 0; i < n; ++i) out[i] = 2 * x[i]; \
    mistake;                                           \
  }

DOUBLING(sound, )
DOUBLING(wrong_tail, if (n > 8 && n % 8) out[n - 1] = x[n - 1])
DOUBLING(overrun, for (int64_t i = n; i % 4; ++i) out[i] = 0)
DOUBLING(underrun, out[-1] = 0)
DOUBLING(crash, if (n > 20) * static_cast<volatile int*>(nullptr) = 0)
DOUBLING(hang, while (n == 1) sleep(1))
DOUBLING(writes_input, if (n > 2) const_cast<T&>(x[2]) = 0)
DOUBLING(reads_beyond, if (n) out[0] += 0 * x[n])
DOUBLING(needs_alignment, if (reinterpret_cast<uintptr_t>(x.data()) % 16) abort())
DOUBLING(mixes_cases, T sum = 0; for (int64_t i = 0; i < n; ++i) sum += x[i];
         for (int64_t i = 0; i < n; ++i) out[i] = x[i] + sum)

template <class T>
void Unwritten(Context&, In<T> x, Out<T> out) {
  for (int64_t i = 0; i < x.size() / 2 * 2; ++i) out[i] = 2 * x[i];
}

template <class T>
void Square(Context&, In<T> x, Out<T> out) {
  for (int64_t i = 0; i < x.size(); ++i) out[i] = x[i] * x[i];
}

template <class T>
void WrongGradient(Context&, In<T> x, In<T> out_grad, Out<T> x_grad) {
  for (int64_t i = 0; i < x.size(); ++i) x_grad[i] = T(2.02) * x[i] * out_grad[i];
}

void Gather(Context&, In<float> x, In<int64_t> ids, Out<float> out) {
  for (int64_t i = 0; i < ids.size(); ++i) out[i] = i == 7 ? 9 : x[ids[i]];
}

void Noise(Context&, In<float> x, Out<float> out) {
  for (int64_t i = 0; i < x.size(); ++i) out[i] = x[i] + 0.5f;
}

OW_KERNEL(sound, sound_);
OW_KERNEL(wrong_tail, wrong_tail_);
OW_KERNEL(overrun, overrun_);
OW_KERNEL(underrun, underrun_);
OW_KERNEL(unwritten, Unwritten);
OW_KERNEL(crash, crash_);
OW_KERNEL(hang, hang_);
OW_KERNEL(writes_input, writes_input_);
OW_KERNEL(reads_beyond, reads_beyond_);
OW_KERNEL(needs_alignment, needs_alignment_);
OW_KERNEL(ignores_strides, sound_);
OW_KERNEL(mixes_cases, mixes_cases_);
OW_KERNEL(bad_reference, sound_);
OW_KERNEL(no_reference, sound_);
OW_KERNEL(square, Square);
OW_KERNEL(wrong_gradient, WrongGradient);
OW_KERNEL(gather, Gather);
OW_KERNEL(gather_with_cases, Gather);
OW_KERNEL(noise, Noise);
