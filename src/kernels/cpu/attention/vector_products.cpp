#include <algorithm>
#include <utility>

#include "kernels/cpu/attention/lane_runs.h"
#include "kernels/cpu/gemm/stage.h"

namespace keel::cpu {
namespace {

/// Keys are fp32 rows, for both kinds of product. Lanes are columns along the head, and rows across.
class VectorProducts final : public TileProducts {
 public:
  explicit VectorProducts(Index head_size) : head_size_(head_size) {}

  Index row_size() const override { return round_up(head_size_, line_floats); }
  Index floats_for(Index heads) const override { return heads * row_size(); }
  Index scratch_size() const override { return 0; }
  Index key_step() const override { return 1; }
  Index lane_step() const override { return std::max(line_floats, matrix_.tile_columns); }

  /// In place, the rows lie far apart, and often all in the same few cache sets.
  void lay_out_keys(Array first, Index stride, Index keys, Heads& to) const override {
    to.along = to.across = to.along != nullptr ? to.along : to.across;
    widen_rows(first, stride, keys, head_size_, {to.along, head_size_});
  }

  void lay_out_lanes(Rows rows, Index lanes, const Heads& to) const override {
    matrix_.transpose(rows, round_up(lanes, line_floats), head_size_, {to.along, tile_lanes});
    if (to.across != nullptr) std::copy_n(rows.data, floats_for(lanes), to.across);
  }

  void match(const Meeting& meeting, const Heads& keys, const Heads& lanes, float* out) const override {
    multiply_runs(matrix_, meeting, [&](Range run, Index count) {
      return BlockProduct{.left = {.data = keys.along + meeting.first_key * head_size_, .row_stride = head_size_},
                          .right = {lanes.along + run.begin, tile_lanes, matrix_.tile_columns},
                          .out = {out + run.begin, tile_lanes},
                          .rows = count,
                          .columns = run.size(),
                          .depth = head_size_};
    });
  }

  void sum_over_keys(const Meeting& meeting, const Heads& keys, float* weights, float* columns) const override {
    const float* first = keys.across + meeting.first_key * head_size_;
    multiply_runs(matrix_, meeting, [&](Range run, Index count) {
      return BlockProduct{.left = {.data = first, .row_stride = 1, .depth_stride = head_size_},
                          .right = {weights + run.begin, tile_lanes, matrix_.tile_columns},
                          .out = {columns + run.begin, tile_lanes},
                          .rows = head_size_,
                          .columns = run.size(),
                          .depth = count,
                          .accumulate = true};
    });
  }

  void sum_over_lanes(const Meeting& meeting, float* weights, const Heads& lanes, Rows by_key) const override {
    Index needed = 0;
    // The keys that a run is the first to need are summed over it and all later lanes.
    multiply_runs(matrix_, meeting, [&](Range run, Index count) {
      const Index done = std::exchange(needed, count);
      return BlockProduct{.left = {.data = weights + done * tile_lanes + run.begin, .row_stride = tile_lanes},
                          .right = {lanes.across + run.begin * row_size(), row_size(), matrix_.tile_columns},
                          .out = {by_key[done], by_key.stride},
                          .rows = count - done,
                          .columns = head_size_,
                          .depth = meeting.lanes - run.begin,
                          .accumulate = true};
    });
  }

 private:
  const MatrixOps& matrix_ = matrix_ops();
  Index head_size_;
};

}  // namespace

std::unique_ptr<TileProducts> make_vector_products(Index head_size) {
  return std::make_unique<VectorProducts>(head_size);
}

}  // namespace keel::cpu
