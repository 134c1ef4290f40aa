#include "kernels/cpu/softmax_ops.h"

#include <limits>

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/softmax_ops.cpp"
#include <hwy/foreach_target.h>
// It must follow that.
#include <hwy/contrib/math/math-inl.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {
namespace {

constexpr float minus_infinity = -std::numeric_limits<float>::infinity();

/// Two maxima that take turns, so that a comparison need not wait for the one before.
class Maximum {
 public:
  HWY_INLINE explicit Maximum(Floats start) : waiting_(start), next_(start) {}

  HWY_INLINE void include(Floats value) {
    const Floats larger = hn::Max(next_, value);
    next_ = waiting_;
    waiting_ = larger;
  }

  HWY_INLINE Floats result() const { return hn::Max(waiting_, next_); }

 private:
  Floats waiting_;
  Floats next_;
};

float maximum(const float* x, Index count) {
  Maximum largest(splat(minus_infinity));
  for_each_vector(count, [&](auto at) HWY_ATTR { largest.include(at.padded(at.load(x), minus_infinity)); });
  return hn::ReduceMax(float_tag, largest.result());
}

float exponentiate(const float* x, float shift, float* out, Index count) {
  return sum_over(count, [=](auto at) HWY_ATTR {
    const Floats term = exponential(hn::Sub(at.load(x), splat(shift)));
    if (out != nullptr) at.store(term, out);
    return term;
  });
}

using Lanes = Place<false>;

/// The capped scores are still to be scaled.
void cap_scores(const ScoreBlock& block, Lanes at, Index keys) {
  const Floats limit = splat(block.soft_cap / block.scale);
  for (Index key = 0; key < keys; ++key) {
    float* scores = block.scores + key * tile_lanes;
    const Floats score = at.load(scores);
    const Floats capped = hn::Mul(limit, hn::Tanh(float_tag, hn::Div(score, limit)));
    at.store(hn::IfThenElse(hn::IsNaN(score), score, capped), scores);
  }
}

/// The cap's derivative where it gave that score; 0 for a hidden one.
HWY_INLINE Floats cap_slope(const ScoreBlock& block, Floats capped) {
  const Floats share = hn::Mul(capped, splat(block.scale / block.soft_cap));
  return hn::ZeroIfNegative(hn::NegMulAdd(share, share, splat(1)));
}

/// Caps the scores first. Returns how many keys the lanes have scores for.
Index hide_keys(const ScoreBlock& block, Lanes at) {
  const Index keys = block.keys[at.first / line_floats];
  if (block.soft_cap > 0) cap_scores(block, at, keys);
  const Bits first = at.load(block.masks.first_key.data());
  const Bits count = at.load(block.masks.key_count.data());
  for (const Range doubtful : {Range{0, std::min(keys, block.seen_by_all.begin)}, Range{block.seen_by_all.end, keys}}) {
    for (Index key = doubtful.begin; key < doubtful.end; ++key) {
      float* scores = block.scores + key * tile_lanes;
      // A key before the first wraps around to a large distance.
      const auto visible = hn::Lt(hn::Sub(splat_bits(block.first_key + key), first), count);
      at.store(hn::IfThenElse(hn::RebindMask(float_tag, visible), at.load(scores), splat(minus_infinity)), scores);
    }
  }
  return keys;
}

HWY_INLINE Floats key_dropout(const ScoreBlock& block, Lanes at, Index key) {
  return dropout_factors(at.load(block.masks.seed.data()), splat_bits(block.first_key + key), block.dropout.threshold,
                         block.dropout.kept);
}

void absorb(const ScoreBlock& shared, RunningSoftmax& running) {
  const ScoreBlock block = shared;  // A local copy stays in registers across the stores.
  float* const weighted = running.weighted;
  const Index head_size = running.head_size;
  const Floats scale = splat(block.scale);
  for (Lanes at; at.first < block.lanes; at.first += lanes) {
    const Index keys = hide_keys(block, at);
    const Floats old_maximum = at.load(running.maximum.data());
    Maximum largest(splat(minus_infinity));
    for (Index key = 0; key < keys; ++key) largest.include(at.load(block.scores + key * tile_lanes));
    const Floats new_maximum = hn::Max(old_maximum, hn::Mul(largest.result(), scale));
    const Floats shrink = exponential(hn::Sub(old_maximum, new_maximum));

    Floats sum = splat(0);
    for (Index key = 0; key < keys; ++key) {
      float* scores = block.scores + key * tile_lanes;
      const Floats weight = exponential(hn::Sub(hn::Mul(at.load(scores), scale), new_maximum));
      sum = hn::Add(sum, weight);
      at.store(block.dropout.threshold == 0 ? weight : hn::Mul(weight, key_dropout(block, at, key)), scores);
    }
    at.store(hn::MulAdd(at.load(running.sum.data()), shrink, sum), running.sum.data());
    at.store(new_maximum, running.maximum.data());
    if (hn::AllTrue(float_tag, hn::Eq(shrink, splat(1)))) continue;
    for (Index i = 0; i < head_size; ++i) {
      at.store(hn::Mul(at.load(weighted + i * tile_lanes), shrink), weighted + i * tile_lanes);
    }
  }
}

void differentiate(const ScoreBlock& shared, const PerLane<float>& log_sum, const PerLane<float>& expected,
                   float* gradients) {
  const ScoreBlock block = shared;
  const Floats scale = splat(block.scale);
  for (Lanes at; at.first < block.lanes; at.first += lanes) {
    const Index keys = hide_keys(block, at);
    const Floats shift = at.load(log_sum.data());
    const Floats mean = at.load(expected.data());
    for (Index key = 0; key < keys; ++key) {
      const Index offset = key * tile_lanes;
      const Floats score = at.load(block.scores + offset);
      const Floats probability = exponential(hn::Sub(hn::Mul(score, scale), shift));
      const Floats slope = block.soft_cap > 0 ? hn::Mul(scale, cap_slope(block, score)) : scale;
      Floats weight = probability;
      Floats gradient = at.load(gradients + offset);
      if (block.dropout.threshold != 0) {
        const Floats factor = key_dropout(block, at, key);
        weight = hn::Mul(weight, factor);
        gradient = hn::Mul(gradient, factor);
      }
      at.store(weight, block.scores + offset);
      at.store(hn::Mul(hn::Sub(gradient, mean), hn::Mul(probability, slope)), gradients + offset);
    }
  }
}

const SoftmaxOps* list_softmax_ops() {
  static constexpr SoftmaxOps ops{maximum, exponentiate, absorb, differentiate};
  return &ops;
}

}  // namespace
}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::cpu {

HWY_EXPORT(list_softmax_ops);

const SoftmaxOps& softmax_ops() { return *HWY_DYNAMIC_DISPATCH(list_softmax_ops)(); }

}  // namespace keel::cpu
#endif
