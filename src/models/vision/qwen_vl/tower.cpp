#include "models/vision/qwen_vl/tower.h"

#include <ATen/ops/index_select.h>

#include <cmath>

#include "data/media/pixels.h"
#include "device/storage.h"
#include "nn/micro_batch.h"

namespace keel {
namespace {

constexpr std::int64_t rgb_channels = 3;

/// [rows, width] on the device, in the memory of a full frame.
Tensor upload_rows(const Pass& pass, const std::vector<float>& values, std::int64_t width, at::ScalarType dtype) {
  Tensor rows = pass.new_rows(pass.batch.rows, width, dtype);
  return rows.copy_(tensor_from(values, rows.device()).view(rows.sizes()));
}

/// One of the two entries of a table's side between which a place lies, if the first and the last of both line up.
std::pair<std::int64_t, float> neighbour(std::int64_t place, std::int64_t places, std::int64_t side, int which) {
  const float at = static_cast<float>(place * (side - 1)) / static_cast<float>(std::max<std::int64_t>(places - 1, 1));
  const float past = at - std::floor(at);
  return {std::min(static_cast<std::int64_t>(at) + which, side - 1), which == 0 ? 1 - past : past};
}

}  // namespace

QwenTower::QwenTower(ModelBuilder& builder, const QwenTowerSpec& spec)
    : spec_(spec),
      patches_(builder.replicated(
          {"patch_embed.proj.weight",
           {spec.hidden, rgb_channels, spec.patching.frames, spec.patching.patch, spec.patching.patch},
           {.deviation = spec.deviation}})) {
  if (spec.has_patch_bias) patch_bias_ = builder.replicated({"patch_embed.proj.bias", {spec.hidden}});
  if (spec.position_side > 0) {
    positions_ = builder.replicated(
        {"pos_embed.weight", {spec.position_side * spec.position_side, spec.hidden}, {.deviation = spec.deviation}});
  }
  layers_.reserve(spec.layers.size());
  for (const DecoderLayerSpec& layer : spec.layers) layers_.emplace_back(builder, layer);
}

std::vector<std::vector<std::int64_t>> QwenTower::windows_of(const PlacedInput& input) const {
  const std::int64_t side = spec_.window > 0 ? spec_.window : std::max(input.grid_rows, input.grid_columns);
  const std::int64_t across = divide_up(input.grid_columns, side);
  std::vector<std::vector<std::int64_t>> windows(divide_up(input.grid_rows, side) * across);
  for (std::int64_t token = 0; token < input.grid_rows * input.grid_columns; ++token)
    windows[token / input.grid_columns / side * across + token % input.grid_columns / side].push_back(token);
  return windows;
}

Tower::Clip QwenTower::clip_with(const PlacedInput& input, std::int64_t feature) const {
  const std::int64_t tokens = input.grid_rows * input.grid_columns;
  const std::int64_t number = feature / tokens;
  Clip clip{.input = &input,
            .frames = {number * spec_.patching.frames, (number + 1) * spec_.patching.frames},
            .first_feature = number * tokens,
            .rows = std::vector<std::int64_t>(tokens)};
  for (std::int64_t row = 0; const std::vector<std::int64_t>& window : windows_of(input)) {
    for (const std::int64_t token : window) clip.rows[token] = row++;
  }
  return clip;
}

std::vector<QwenTower::Place> QwenTower::places_of(const Clip& clip) const {
  const std::int64_t merge = spec_.patching.merge;
  const std::int64_t columns = clip.input->grid_columns;
  std::vector<Place> places(clip.rows.size() * merge * merge);
  for (std::int64_t token = 0; token < std::ssize(clip.rows); ++token) {
    for (std::int64_t i = 0; i < merge * merge; ++i)
      places[clip.rows[token] * merge * merge + i] = {token / columns * merge + i / merge,
                                                      token % columns * merge + i % merge};
  }
  return places;
}

Tensor QwenTower::cut_into_patches(const Pass& pass, const Clip& clip, const std::vector<Place>& places) const {
  const auto [patch, frames, merge] = spec_.patching;
  const std::int64_t width = rgb_channels * frames * patch * patch;
  const std::int64_t across = clip.input->grid_columns * merge * patch;
  const std::int64_t down = clip.input->grid_rows * merge * patch;
  std::vector<float> values;
  values.reserve(pass.batch.rows * width);
  const Pixels* pixels = clip.pixels();
  for (const Place& place : pixels != nullptr ? std::span(places) : std::span<const Place>()) {
    for (std::int64_t plane = 0; plane < rgb_channels * frames; ++plane) {
      const std::int64_t frame = std::min(clip.frames.begin + plane % frames, pixels->frames - 1);
      for (std::int64_t y = place.row * patch; y < (place.row + 1) * patch; ++y) {
        for (std::int64_t x = place.column * patch; x < (place.column + 1) * patch; ++x)
          values.push_back(pixels->value((frame * down + y) * across + x, plane / frames));
      }
    }
  }
  values.resize(pass.batch.rows * width);
  return upload_rows(pass, values, width, pass.options.dtype().toScalarType());
}

Tensor QwenTower::learnt_positions(const Pass& pass, const PlacedInput& input, const std::vector<Place>& places) const {
  const std::int64_t side = spec_.position_side;
  const std::int64_t merge = spec_.patching.merge;
  Operation operation({});
  std::vector<std::pair<Tensor, Tensor>> corners;  // each with its entries [rows] and their weights [rows, 1]
  for (int corner = 0; corner < 4; ++corner) {
    std::vector<std::int64_t> entries;
    std::vector<float> weights;
    for (const Place& place : places) {
      const auto [row, of_row] = neighbour(place.row, input.grid_rows * merge, side, corner / 2);
      const auto [column, of_column] = neighbour(place.column, input.grid_columns * merge, side, corner % 2);
      entries.push_back(row * side + column);
      weights.push_back(of_row * of_column);
    }
    corners.emplace_back(padded_indices(std::move(entries), pass.batch.capacity, pass.options.device()),
                         upload_rows(pass, weights, 1, at::kFloat));
  }
  const auto in_fp32 = [this, &pass] { return pass.new_rows(pass.batch.rows, spec_.hidden, at::kFloat); };
  Tensor result = pass.new_rows(pass.batch.rows, spec_.hidden);
  const Tensor sum = in_fp32().zero_();
  for (const auto& [entries, weights] : corners)
    sum.addcmul_(in_fp32().copy_(at::index_select_out(result, positions_->value, 0, entries)), weights);
  result.copy_(sum);
  if (positions_->spec.is_frozen) return result;
  return operation.finish({result}, [this, in_fp32, corners](const Tensors& gradients) {
    for (const auto& [entries, weights] : corners)
      add_rows_in_order(positions_->gradient, entries, in_fp32().copy_(gradients[0]).mul_(weights));
    return Tensors{};
  })[0];
}

void QwenTower::encode(const Pass& outer, const Clip& clip, const Finish& finish) const {
  const std::vector<Place> places = places_of(clip);
  const std::int64_t per_token = spec_.patching.patches_per_token();
  const auto pass_over = [&](const std::vector<std::int64_t>& lengths) {
    Pass pass = pass_over_runs(outer, lengths, outer.batch.frame_capacity * per_token);
    pass.batch.positions =
        padded_indices(std::vector<std::int64_t>(places.size()), pass.batch.capacity, pass.options.device());
    for (const Place& place : places) {
      for (const std::int64_t shift : {std::int64_t{0}, place.row, place.column})
        pass.batch.position_shifts.push_back(static_cast<float>(shift));
    }
    return pass;
  };
  std::vector<std::int64_t> window_lengths;
  for (const std::vector<std::int64_t>& window : windows_of(*clip.input))
    window_lengths.push_back(std::ssize(window) * per_token);
  const Pass whole = pass_over({std::ssize(places)});
  const Pass in_windows = pass_over(window_lengths);

  Tensor x = Linear(*patches_)(whole, cut_into_patches(whole, clip, places));
  if (patch_bias_ != nullptr) x = ops::add_bias(whole, x, *patch_bias_);
  if (positions_ != nullptr) x = ops::add(whole, x, learnt_positions(whole, *clip.input, places));
  Tensors outputs;
  for (std::int64_t number = 0; number < std::ssize(layers_); ++number) {
    const Pass& pass = spec_.window == 0 || spec_.sees_all[number] ? whole : in_windows;
    x = layers_[number].forward(pass, {{hidden_name, x}}).at(hidden_name);
    if (!std::ranges::binary_search(spec_.taps, number)) continue;
    const auto [passed_on, tapped] = ops::fork(whole, x);
    x = passed_on.tensor;
    outputs.push_back(tapped.tensor.view({-1, width()}));
  }
  outputs.push_back(x.view({-1, width()}));
  finish(whole, outputs);
}

}  // namespace keel
