#include "data/media/resampling.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace keel {
namespace {

/// A weight is a whole number of 2^-22, so that a sum of weighted bytes fits in 32 bits.
constexpr int weight_bits = 22;

using Sums = std::array<std::int32_t, 3>;

/// The inputs along one axis that make one output.
struct Taps {
  std::int64_t first = 0;
  std::vector<std::int32_t> weights;  // none for an output beyond the picture's edge
};

double filter(Resampling kind, double distance) {
  const double x = std::abs(distance);
  if (kind == Resampling::bilinear) return std::max(0.0, 1 - x);
  // Keys' cubic, with a = -1/2.
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

/// For the middle `side` of the `to` outputs. In shrinking, the filter widens so as to take in every input.
std::vector<Taps> find_taps(std::int64_t from, std::int64_t to, const PixelFormat& format) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  const double stretch = std::max(scale, 1.0);
  const double reach = stretch * (format.resampling == Resampling::bilinear ? 1 : 2);
  const auto skipped = static_cast<std::int64_t>(std::floor(static_cast<double>(to - format.side) / 2));
  std::vector<Taps> all(format.side);
  for (std::int64_t output = std::max<std::int64_t>(skipped, 0); output < std::min(to, skipped + format.side);
       ++output) {
    const double centre = (static_cast<double>(output) + 0.5) * scale;
    const auto nearest = [&](double place) { return std::clamp<std::int64_t>(std::llround(place), 0, from); };
    Taps& taps = all[output - skipped];
    taps.first = nearest(centre - reach);
    std::vector<double> weights;
    double sum = 0;
    for (std::int64_t input = taps.first; input < nearest(centre + reach); ++input)
      sum += weights.emplace_back(filter(format.resampling, (static_cast<double>(input) + 0.5 - centre) / stretch));
    for (const double weight : weights)
      taps.weights.push_back(static_cast<std::int32_t>(std::lround(std::ldexp(weight / sum, weight_bits))));
  }
  return all;
}

/// `inputs` are `step` bytes apart.
void blend(const std::vector<std::int32_t>& weights, const std::uint8_t* inputs, std::int64_t step, std::uint8_t* out) {
  Sums sums;
  sums.fill(1 << (weight_bits - 1));
  for (std::int64_t i = 0; i < std::ssize(weights); ++i) {
    for (int channel = 0; channel < 3; ++channel) sums[channel] += weights[i] * inputs[i * step + channel];
  }
  for (int channel = 0; channel < 3; ++channel) out[channel] = std::clamp(sums[channel] >> weight_bits, 0, 255);
}

std::pair<std::int64_t, std::int64_t> resized(std::int64_t width, std::int64_t height, const PixelFormat& format) {
  if (format.shortest_edge == 0)
    return format.width > 0 ? std::pair(format.width, format.height) : std::pair(width, height);
  const std::int64_t shorter = std::min(width, height);
  return {width * format.shortest_edge / shorter, height * format.shortest_edge / shorter};
}

}  // namespace

void fit_picture(const PictureView& picture, const PixelFormat& format, std::span<std::uint8_t> out) {
  const std::int64_t longer = std::max(picture.width, picture.height);
  const std::int64_t width = format.padding ? longer : picture.width;
  const std::int64_t height = format.padding ? longer : picture.height;
  const auto [new_width, new_height] = resized(width, height, format);
  const std::vector<Taps> across = find_taps(width, new_width, format);
  const std::vector<Taps> down = find_taps(height, new_height, format);
  Range rows{height, 0};
  for (const Taps& taps : down) {
    if (!taps.weights.empty()) rows = {std::min(rows.begin, taps.first), taps.first + std::ssize(taps.weights)};
  }

  const std::int64_t out_step = 3 * format.side;
  std::vector<std::uint8_t> narrowed(rows.size() * out_step);
  std::vector<std::uint8_t> line(3 * width);
  for (std::int64_t y = rows.begin; y < rows.end; ++y) {
    const std::int64_t own_y = y - (height - picture.height) / 2;
    for (std::int64_t x = 0; x < width; ++x) {
      const std::int64_t own_x = x - (width - picture.width) / 2;
      const bool is_padding = own_x < 0 || own_x >= picture.width || own_y < 0 || own_y >= picture.height;
      std::copy_n(
          is_padding ? format.padding->data() : picture.first + own_y * picture.step_down + own_x * picture.step_right,
          3, &line[3 * x]);
    }
    for (std::int64_t x = 0; x < format.side; ++x)
      blend(across[x].weights, &line[3 * across[x].first], 3, &narrowed[(y - rows.begin) * out_step + 3 * x]);
  }
  for (std::int64_t y = 0; y < format.side; ++y) {
    const std::uint8_t* inputs = &narrowed[std::max<std::int64_t>(down[y].first - rows.begin, 0) * out_step];
    for (std::int64_t at = 0; at < out_step; at += 3)
      blend(down[y].weights, inputs + at, out_step, &out[y * out_step + at]);
  }
}

}  // namespace keel
