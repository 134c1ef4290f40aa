#pragma once

#include <cstring>

#include "kernels/cuda/device/team.h"

namespace keel::cuda {

/// The largest result of reduce(), in 32-bit words.
constexpr int most_reduced_words = 8;
constexpr int shared_words = most_team_threads / warp_threads * most_reduced_words;

/// A team as one of a GPU's threads sees it. A team of up to a warp shares its block with others; a larger one is a
/// block. `Thread` has CUDA's built-in variables and functions, so that a test can put the host's threads behind them.
template <typename Thread>
struct GpuTeam {
  Thread thread;

  KEEL_DEVICE Index index() const { return Index{thread.block()} * thread.teams_in_block() + thread.team_in_block(); }

  KEEL_DEVICE void each(Index count, const auto& work) const {
    for (Index i = thread.place_in_team(); i < count; i += thread.team_size()) work(i);
    if (thread.team_size() > warp_threads) {
      thread.sync_block();
    } else {
      thread.sync_lanes(own_lanes());
    }
  }

  KEEL_DEVICE auto reduce(Index count, const auto& work, const auto& combine) const {
    using Value = decltype(work(count));
    static_assert(sizeof(Value) <= most_reduced_words * sizeof(unsigned));
    Value value{};
    // Its barrier also keeps this call's writes to shared memory behind the last call's reads.
    each(count, [&](Index i) { value = combine(value, work(i)); });
    if (thread.team_size() <= warp_threads) return reduce_lanes(value, combine, own_lanes(), thread.team_size());

    const unsigned lane = thread.place_in_team() % warp_threads;
    auto* const of_warps = reinterpret_cast<Words<Value>*>(thread.shared_memory());
    value = reduce_lanes(value, combine, whole_warp, warp_threads);
    if (lane == 0) of_warps[thread.place_in_team() / warp_threads] = same_bits<Words<Value>>(value);
    thread.sync_block();
    value = lane < thread.team_size() / warp_threads ? same_bits<Value>(of_warps[lane]) : Value{};
    return reduce_lanes(value, combine, whole_warp, warp_threads);
  }

 private:
  static constexpr unsigned whole_warp = 0xffffffff;

  template <typename Value>
  static constexpr int words_in = static_cast<int>(sizeof(Value)) / 4;

  /// A value as the words that shuffles and shared memory hold.
  template <typename Value>
  struct Words {
    unsigned words[words_in<Value>];
  };

  template <typename To, typename From>
  KEEL_DEVICE static To same_bits(const From& from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    ::memcpy(static_cast<void*>(&to), &from, sizeof(To));
    return to;
  }

  template <typename Value>
  KEEL_DEVICE static Value shuffled(const Value& value, const auto& shuffle) {
    auto bits = same_bits<Words<Value>>(value);
    for_lanes<words_in<Value>>([&](int i) { bits.words[i] = shuffle(bits.words[i]); });
    return same_bits<Value>(bits);
  }

  /// Over runs of `width` lanes. All get the first lane's result, as the others combined in other orders.
  template <typename Value>
  KEEL_DEVICE Value reduce_lanes(Value value, const auto& combine, unsigned mask, unsigned width) const {
    for (unsigned distance = width / 2; distance > 0; distance /= 2)
      value = combine(value, shuffled(value, [&](unsigned word) { return thread.swap(mask, word, distance); }));
    return shuffled(value, [&](unsigned word) { return thread.from_first(mask, word, width); });
  }

  /// Of a team of up to a warp.
  KEEL_DEVICE unsigned own_lanes() const {
    const unsigned first_lane = thread.team_in_block() * thread.team_size() % warp_threads;
    return whole_warp >> (warp_threads - thread.team_size()) << first_lane;
  }
};

}  // namespace keel::cuda
