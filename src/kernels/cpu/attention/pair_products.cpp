#include <algorithm>
#include <utility>

#include "kernels/cpu/attention/lane_runs.h"
#include "kernels/cpu/gemm/stage.h"

namespace keel::cpu {
namespace {

/// The products of vector_products.cpp, where each float of a factor holds two bf16 steps of the product's depth.
class PairProducts final : public TileProducts {
 public:
  explicit PairProducts(Index head_size) : head_size_(head_size), head_pairs_(divide_up(head_size, 2)) {}

  Index row_size() const override { return round_up(head_size_, line_floats); }
  /// Twice what the pairs take. Lanes wait in the second half to be transposed.
  Index floats_for(Index heads) const override { return heads * row_size(); }
  Index scratch_size() const override { return block_keys * tile_lanes / 2; }
  Index key_step() const override { return 2; }
  Index lane_step() const override { return std::max(line_floats, matrix_.tile_columns); }

  void lay_out_keys(Array first, Index stride, Index keys, Heads& to) const override {
    if (to.along != nullptr) pair_along_rows(first, stride, keys, head_size_, to.along);
    if (to.across != nullptr) pair_across_rows(first, stride, keys, head_size_, to.across);
  }

  void lay_out_lanes(Rows rows, Index lanes, const Heads& to) const override {
    const Index padded = round_up(lanes, line_floats);
    const Rows by_lane{to.along + floats_for(tile_lanes) / 2, row_size() / 2};
    rounding_.along_rows(rows, padded, row_size(), by_lane);
    matrix_.transpose(by_lane, padded, head_pairs_, {to.along, tile_lanes});
    if (to.across != nullptr) rounding_.across_rows(rows, padded, row_size(), {to.across, row_size()});
  }

  void match(const Meeting& meeting, const Heads& keys, const Heads& lanes, float* out) const override {
    multiply_runs(matrix_, meeting, [&](Range run, Index count) {
      return BlockProduct{.left = {.data = keys.along + meeting.first_key * head_pairs_, .row_stride = head_pairs_},
                          .right = {lanes.along + run.begin, tile_lanes, matrix_.tile_columns},
                          .out = {out + run.begin, tile_lanes},
                          .rows = count,
                          .columns = run.size(),
                          .depth = head_pairs_};
    });
  }

  void sum_over_keys(const Meeting& meeting, const Heads& keys, float* weights, float* columns) const override {
    const float* first = keys.across + meeting.first_key / 2 * head_size_;
    multiply_runs(matrix_, meeting, [&](Range run, Index count) {
      rounding_.across_rows({weights + run.begin, tile_lanes}, count, run.size(), {meeting.scratch, tile_lanes});
      return BlockProduct{.left = {.data = first, .row_stride = 1, .depth_stride = head_size_},
                          .right = {meeting.scratch, tile_lanes, matrix_.tile_columns},
                          .out = {columns + run.begin, tile_lanes},
                          .rows = head_size_,
                          .columns = run.size(),
                          .depth = divide_up(count, 2),
                          .accumulate = true};
    });
  }

  void sum_over_lanes(const Meeting& meeting, float* weights, const Heads& lanes, Rows by_key) const override {
    const Rows rounded{meeting.scratch, tile_lanes / 2};
    Index needed = 0;
    // The keys that a run is the first to need are summed over it and all later lanes.
    multiply_runs(matrix_, meeting, [&](Range run, Index count) {
      const Index done = std::exchange(needed, count);
      const Index later = meeting.lanes - run.begin;
      rounding_.along_rows({weights + done * tile_lanes + run.begin, tile_lanes}, count - done, later, rounded);
      return BlockProduct{.left = {.data = rounded.data, .row_stride = rounded.stride},
                          .right = {lanes.across + run.begin / 2 * row_size(), row_size(), matrix_.tile_columns},
                          .out = {by_key[done], by_key.stride},
                          .rows = count - done,
                          .columns = head_size_,
                          .depth = divide_up(later, 2),
                          .accumulate = true};
    });
  }

 private:
  const MatrixOps& matrix_ = pair_ops();
  const PairRounding& rounding_ = pair_rounding();
  Index head_size_;
  Index head_pairs_;
};

}  // namespace

std::unique_ptr<TileProducts> make_pair_products(Index head_size) { return std::make_unique<PairProducts>(head_size); }

}  // namespace keel::cpu
