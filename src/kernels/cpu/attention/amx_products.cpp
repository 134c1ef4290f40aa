#include "kernels/cpu/attention/tile_products.h"

namespace keel::cpu {
namespace {

using amx::Panels;
using amx::Side;

/// Keys are always the left factor, and lanes the right.
class AmxProducts final : public TileProducts {
 public:
  AmxProducts(const amx::Ops& ops, Index head_size, Storage storage)
      : ops_(ops), head_size_(head_size), pieces_(amx::pieces_of(storage)) {}

  Index row_size() const override { return round_up(head_size_, amx::step); }
  Index floats_for(Index heads) const override { return Panels::floats_for(heads, head_size_, pieces_); }
  Index scratch_size() const override { return Panels::floats_for(block_keys, tile_lanes, pieces_); }
  Index key_step() const override { return amx::step; }
  Index lane_step() const override { return tile_lanes; }

  void lay_out_keys(Array first, Index stride, Index keys, Heads& to) const override {
    lay_out(first, stride, keys, Side::left, along(to), {to.across, pieces_, block_keys});
  }

  void lay_out_lanes(Rows rows, Index lanes, const Heads& to) const override {
    lay_out({rows.data}, rows.stride, lanes, Side::right, along(to), {to.across, pieces_, tile_lanes});
  }

  void match(const Meeting& meeting, const Heads& keys, const Heads& lanes, float* out) const override {
    multiply(meeting, {.left = along(keys).from(meeting.first_key, 0),
                       .right = along(lanes),
                       .rows = meeting.keys[0],
                       .columns = meeting.lanes,
                       .depth = head_size_,
                       .out = {out},
                       .out_stride = tile_lanes});
  }

  void sum_over_keys(const Meeting& meeting, const Heads& keys, float* weights, float* columns) const override {
    const Panels packed{meeting.scratch, pieces_, block_keys};
    ops_.pack({{weights}, false, tile_lanes}, meeting.lanes, meeting.keys[0], Side::right, packed);
    multiply(meeting, {.left = Panels{keys.across, pieces_, block_keys}.from(0, meeting.first_key),
                       .right = packed,
                       .rows = head_size_,
                       .columns = meeting.lanes,
                       .depth = meeting.keys[0],
                       .out = {columns},
                       .out_stride = tile_lanes,
                       .start = {columns}});
  }

  void sum_over_lanes(const Meeting& meeting, float* weights, const Heads& lanes, Rows by_key) const override {
    const Panels packed{meeting.scratch, pieces_, tile_lanes};
    ops_.pack({{weights}, true, tile_lanes}, meeting.keys[0], meeting.lanes, Side::left, packed);
    multiply(meeting, {.left = packed,
                       .right = {lanes.across, pieces_, tile_lanes},
                       .rows = meeting.keys[0],
                       .columns = head_size_,
                       .depth = meeting.lanes,
                       .out = {by_key.data},
                       .out_stride = by_key.stride,
                       .start = {by_key.data}});
  }

 private:
  Panels along(const Heads& heads) const { return {heads.along, pieces_, head_size_}; }

  void lay_out(Array first, Index stride, Index heads, Side side, const Panels& along, const Panels& across) const {
    if (along.data != nullptr) ops_.pack({first, true, stride}, heads, head_size_, side, along);
    if (across.data != nullptr) ops_.pack({first, false, stride}, head_size_, heads, side, across);
  }

  void multiply(const Meeting& meeting, amx::PanelProduct product) const {
    // The next block has come after four products, which is half of a bundle's in the forward pass.
    const Index lines = floats_for(block_keys) / line_floats / 2;
    product.first_ahead = {meeting.next_keys->is_done() ? meeting.next_values : meeting.next_keys, lines};
    ops_.multiply_in_cache(product);
  }

  const amx::Ops& ops_;
  Index head_size_;
  Index pieces_;
};

}  // namespace

std::unique_ptr<TileProducts> make_amx_products(const amx::Ops& ops, Index head_size, Storage storage) {
  return std::make_unique<AmxProducts>(ops, head_size, storage);
}

}  // namespace keel::cpu
