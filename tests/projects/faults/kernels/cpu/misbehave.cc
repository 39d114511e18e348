#include <opwright/kernel.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <thread>

static int* volatile nowhere = nullptr;
static void (*volatile no_function)() = nullptr;
static volatile int zero = 0, most = 2147483647;

__attribute__((noinline)) static int Descend(volatile char* above) {
  volatile char room[256] = {};
  return zero ? 0 : Descend(room) + *above;
}

static void Misbehave(ow::Context& ctx, ow::Mut<float> x, std::string_view how, ow::Out<float> out,
                      ow::Dynamic<float> later) {
  const int64_t n = x.size();
  const ow::Out<float> found = later.allocate({1});
  found[0] = 1;
  for (int64_t i = 0; i < n; ++i) out[i] = x[i * x.stride(0)] += 1;
  OW_LOG(2, "about to ", how);
  OW_CHECK(how != "fail", "as it was told");
  if (how == "null") *nowhere = 1;
  if (how == "abort") std::abort();
  if (how == "divide") out[0] = float(most / zero);
  if (how == "trap") __builtin_trap();
  if (how == "jump") no_function(), out[0] = 0;
  if (how == "recurse") out[0] = float(Descend(nullptr));
  if (how == "thread") std::thread([] { *nowhere = 2; }).join();
  if (how == "pool" || how == "pool recurse") {
    ctx.parallel_for(64, 1, [&, caller = std::this_thread::get_id()](int64_t, int64_t) {
      if (std::this_thread::get_id() == caller) sleep(30);
      *nowhere = how == "pool" ? 3 : Descend(nullptr);
    });
  }
  if (how == "after") out[n] = 0;
  if (how == "before") out[-2] = 0;
  if (how == "between") x[1] = 0;
  if (how == "after found") found[1] = 0;
  if (how == "after scratch") ctx.scratch<float>(4)[4 + zero] = 0;
  if (how == "overflow") out[0] = float(most + 1 + zero);
  if (how == "nan") out[n - 1] = NAN;
  if (how == "nan found") found[0] = NAN;
  if (how == "differ" && ctx.target() == "x86-64") out[1] = 100;
}

template <class T>
double Real(T value) {
  if constexpr (sizeof(T) == 16) {
    return value.real() - value.imag();
  } else {
    return double(float(value));
  }
}

template <class T, class U>
void Everything(ow::Context&, ow::In<T> x, ow::List<ow::In<int32_t>> xs,
                std::optional<ow::In<U>> absent, std::string_view text, ow::List<int64_t> whole,
                ow::List<double> reals, bool fail, ow::Out<double> sums, int64_t& width) {
  for (int i = 0; i < 6; ++i) sums[i] = 0;
  for (int64_t i = 0; i < x.shape(0); ++i) {
    for (int64_t j = 0; j < x.shape(1); ++j)
      sums[0] += double(i + 1) * Real(x[i * x.stride(0) + j * x.stride(1)]);
  }
  for (const auto one : xs) sums[1] += one.size() ? one[0] : 0;
  sums[2] = absent ? double((*absent)[0]) : -1;
  for (const char c : text) sums[3] += c & 0xFF;
  for (const int64_t one : whole) sums[4] += double(one);
  for (const double one : reals) sums[5] += one;
  width = x.stride(0);
  OW_CHECK(!fail, sums[0], " ", sums[1], " ", sums[2], " ", sums[3], " ", sums[4], " ", sums[5],
           " ", width, " ", reinterpret_cast<uintptr_t>(x.data()) % 64);
}

OW_KERNEL(misbehave, Misbehave);
OW_KERNEL(everything, Everything);
