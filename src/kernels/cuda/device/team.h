#pragma once

#include <array>
#include <cmath>
#include <cstdint>

// The headers of this folder are compiled twice: by nvcc for GPUs, and by the host's compiler, which runs the same
// arithmetic and indexing in loops. They include neither ATen nor CUDA.
//
// A kernel is a struct of arguments with `template <typename T, int N> void run(const auto& team) const`. T is the
// element type, and N the elements in one load: the kernel's `pack`, or 1 if an address or a width does not allow it.
// A team is the threads that share one piece of work. All of them run run(), and differ only inside
//
//   team.each(count, work)             work(i) for i in [0, count), then a barrier. Any thread may get any i.
//   team.reduce(count, work, combine)  The same, and every thread gets the results combined in a fixed order. A
//                                      value-initialised result must be neutral.
//
// team.index() numbers the teams. A team of one thread needs nothing else.
#ifdef __CUDACC__
#define KEEL_DEVICE __device__ __forceinline__
#define KEEL_UNROLL _Pragma("unroll")
#define KEEL_UNROLL_SOME _Pragma("unroll 4")
#else
#define KEEL_DEVICE inline
#define KEEL_UNROLL
#define KEEL_UNROLL_SOME
#endif

namespace keel::cuda {

using Index = std::int64_t;

constexpr int warp_threads = 32;
constexpr int most_team_threads = 512;
constexpr int widest_load_bytes = 16;

template <int N>
using Floats = std::array<float, N>;

/// Calls `work` with 0 to N - 1, unrolled, so that arrays stay in registers.
template <int N, typename Work>
KEEL_DEVICE void for_lanes(const Work& work) {
  KEEL_UNROLL
  for (int lane = 0; lane < N; ++lane) work(lane);
}

template <typename T, int N>
struct alignas(sizeof(T) * N < widest_load_bytes ? sizeof(T) * N : widest_load_bytes) Pack {
  T values[N];
};

/// Elements [N * pack, N * pack + N) of `array`.
template <typename T, int N>
KEEL_DEVICE Floats<N> load(const void* array, Index pack) {
  const Pack<T, N> stored = static_cast<const Pack<T, N>*>(array)[pack];
  Floats<N> values;
  for_lanes<N>([&](int i) { values[i] = static_cast<float>(stored.values[i]); });
  return values;
}

template <typename T, int N>
KEEL_DEVICE Floats<N> load_or(const void* optional_array, Index pack, float otherwise) {
  if (optional_array != nullptr) return load<T, N>(optional_array, pack);
  Floats<N> values;
  for_lanes<N>([&](int i) { values[i] = otherwise; });
  return values;
}

/// Stores value_of(lane) for each lane, and returns them as rounded.
template <typename T, int N, typename ValueOf>
KEEL_DEVICE Floats<N> store(void* array, Index pack, const ValueOf& value_of) {
  Pack<T, N> stored;
  Floats<N> rounded;
  for_lanes<N>([&](int i) {
    stored.values[i] = static_cast<T>(value_of(i));
    rounded[i] = static_cast<float>(stored.values[i]);
  });
  static_cast<Pack<T, N>*>(array)[pack] = stored;
  return rounded;
}

/// An array that skips `gap` elements after each row of `width`. If there is a gap, both are whole packs.
struct Strided {
  void* data;
  Index width;
  Index gap;

  /// Where that pack lies, which is counted without the gaps.
  template <int N>
  KEEL_DEVICE Index place_of(Index pack) const {
    return gap == 0 ? pack : pack + pack / (width / N) * (gap / N);
  }
};

template <typename T, int N>
KEEL_DEVICE Floats<N> load(const Strided& array, Index pack) {
  return load<T, N>(array.data, array.place_of<N>(pack));
}

template <typename T, int N>
KEEL_DEVICE Floats<N> load_or(const Strided& optional_array, Index pack, float otherwise) {
  return load_or<T, N>(optional_array.data, optional_array.place_of<N>(pack), otherwise);
}

template <typename T, int N, typename ValueOf>
KEEL_DEVICE Floats<N> store(const Strided& array, Index pack, const ValueOf& value_of) {
  return store<T, N>(array.data, array.place_of<N>(pack), value_of);
}

struct Plus {
  KEEL_DEVICE float operator()(float a, float b) const { return a + b; }
  KEEL_DEVICE double operator()(double a, double b) const { return a + b; }

  template <std::size_t N>
  KEEL_DEVICE std::array<float, N> operator()(std::array<float, N> a, const std::array<float, N>& b) const {
    for_lanes<N>([&](int i) { a[i] += b[i]; });
    return a;
  }
};

// On a GPU these take an instruction or two, and are off by a few units in fp32's last place.
#ifdef __CUDACC__
KEEL_DEVICE float quick_exp(float x) { return __expf(x); }
KEEL_DEVICE float quick_reciprocal(float x) { return __fdividef(1, x); }
#else
inline float quick_exp(float x) { return std::exp(x); }
inline float quick_reciprocal(float x) { return 1 / x; }
#endif

}  // namespace keel::cuda
