// Loops that the compiler vectorises for whichever target it is building.
#pragma once

#include <opwright/kernel.h>

#include <algorithm>
#include <cstring>
#include <type_traits>

#ifdef __F16C__
#include <immintrin.h>
#endif

// Calls fn(row) for each row, on several threads if there are enough elements to repay that.
template <class Fn>
void ForEachRow(ow::Context& ctx, int64_t rows, int64_t row_size, Fn fn) {
  constexpr int64_t kGrain = 16384;  // elements
  ctx.parallel_for(rows, kGrain / (row_size + 1) + 1, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) fn(row);
  });
}

// Map and Mean walk a row in tiles, so that float16 can be converted in bulk on the stack.
constexpr int64_t kTile = 2048;

template <class T>
struct Tile {
  const T* data;
  Tile(const T* from, int64_t) : data(from) {}
  OW_FN ow::Compute<T> operator[](int64_t i) const { return data[i]; }
};

// GCC leaves an `omp simd` loop scalar if its own body makes a class value, such as an
// ow::bfloat16.
template <class T>
OW_FN void Store(T& to, ow::Compute<T> value) {
  to = T(value);
}

template <class T, class Fn, class... Tiles>
OW_FN void MapTile(int64_t n, T* out, Fn fn, const Tiles&... in) {
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) Store(out[i], fn(in[i]...));
}

// A bfloat16 is the top half of a float. Two in a 32-bit word are taken apart and put together with
// shifts and masks, which costs less than widening and narrowing whole vectors.
OW_FN float Half(const ow::bfloat16* data, int64_t pair, bool upper) {
  uint32_t word;
  std::memcpy(&word, data + 2 * pair, sizeof word);
  word = upper ? word & 0xffff0000 : word << 16;
  float value;
  std::memcpy(&value, &word, sizeof value);
  return value;
}

OW_FN void StorePair(ow::bfloat16* data, int64_t pair, float lower, float upper) {
  const uint32_t word = ow::bfloat16(lower).bits | uint32_t(ow::bfloat16(upper).bits) << 16;
  std::memcpy(static_cast<void*>(data + 2 * pair), &word, sizeof word);
}

template <class Fn, class... Tiles>
OW_FN void MapTile(int64_t n, ow::bfloat16* out, Fn fn, const Tiles&... in) {
#pragma omp simd
  for (int64_t i = 0; i < n / 2; ++i) {
    StorePair(out, i, fn(Half(in.data, i, false)...), fn(Half(in.data, i, true)...));
  }
  if (n % 2) Store(out[n - 1], fn(in[n - 1]...));
}

#ifdef __F16C__  // x86-64-v3 and later convert eight float16 values in one instruction
template <>
struct Tile<ow::float16> {
  float data[kTile];
  Tile(const ow::float16* from, int64_t n) {
    for (int64_t i = 0; i + 8 <= n; i += 8) {
      const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i));
      _mm256_storeu_ps(data + i, _mm256_cvtph_ps(halves));
    }
    for (int64_t i = n - n % 8; i < n; ++i) data[i] = _cvtsh_ss(from[i].bits);
  }
  OW_FN float operator[](int64_t i) const { return data[i]; }
};

template <class Fn, class... Tiles>
OW_FN void MapTile(int64_t n, ow::float16* out, Fn fn, const Tiles&... in) {
  float wide[kTile];
  MapTile(n, wide, fn, in...);
  for (int64_t i = 0; i + 8 <= n; i += 8) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(wide + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out + i), halves);
  }
  for (int64_t i = n - n % 8; i < n; ++i)
    out[i].bits = _cvtss_sh(wide[i], _MM_FROUND_TO_NEAREST_INT);
}
#endif

// out[i] = fn(in[i]...) for each i below n, in ow::Compute<T>. `out` may be one of the inputs.
template <class T, class Fn, class... Pointers>
void Map(int64_t n, T* out, Fn fn, Pointers... in) {
  for (int64_t start = 0; start < n; start += kTile) {
    const int64_t size = std::min(kTile, n - start);
    MapTile(size, out + start, fn, Tile<T>(in + start, size)...);
  }
}

// The mean of fn(in[i]) for each i below n. Tiles are added up in double, so that the error does
// not grow with n.
template <class T, class Fn>
ow::Compute<T> Mean(int64_t n, Fn fn, const T* in) {
  using F = ow::Compute<T>;
  constexpr int kLanes = 32;  // several vectors, so that no addition waits for the one before
  double total = 0;
  for (int64_t start = 0; start < n; start += kTile) {
    const int64_t size = std::min(kTile, n - start);
    const Tile<T> tile(in + start, size);
    F lanes[kLanes] = {}, sum = 0;
    for (int64_t i = 0; i + kLanes <= size; i += kLanes) {
      if constexpr (std::is_same_v<T, ow::bfloat16>) {
#pragma omp simd
        for (int k = 0; k < kLanes / 2; ++k) {
          lanes[k] += fn(Half(tile.data + i, k, false));
          lanes[k + kLanes / 2] += fn(Half(tile.data + i, k, true));
        }
      } else {
#pragma omp simd
        for (int k = 0; k < kLanes; ++k) lanes[k] += fn(tile[i + k]);
      }
    }
#pragma omp simd reduction(+ : sum)
    for (int k = 0; k < kLanes; ++k) sum += lanes[k];
    for (int64_t i = size - size % kLanes; i < size; ++i) sum += fn(tile[i]);
    total += sum;
  }
  return F(total / n);
}
