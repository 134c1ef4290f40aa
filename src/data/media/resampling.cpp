#include "data/media/resampling.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/numbers.h"

namespace keel {
namespace {

using Colour = std::array<std::uint8_t, 3>;

/// The inputs along one axis that make one output.
struct Taps {
  std::int64_t first = 0;
  std::vector<std::int32_t> weights;  // none for an output beyond the picture's edge
};

/// How one axis is resized.
struct Axis {
  std::vector<Taps> outputs;
  /// A weight is a whole number of 2^-bits, so that a sum of weighted bytes fits in 32 bits.
  int bits = 22;

  /// `inputs` are `step` bytes apart.
  void blend(std::int64_t output, const std::uint8_t* inputs, std::int64_t step, std::uint8_t* out) const {
    const std::vector<std::int32_t>& weights = outputs[output].weights;
    std::array<std::int32_t, 3> sums{};
    sums.fill(1 << (bits - 1));
    for (std::int64_t i = 0; i < std::ssize(weights); ++i) {
      for (int channel = 0; channel < 3; ++channel) sums[channel] += weights[i] * inputs[i * step + channel];
    }
    for (int channel = 0; channel < 3; ++channel) out[channel] = std::clamp(sums[channel] >> bits, 0, 255);
  }
};

double filter(Resampling kind, double distance) {
  const double x = std::abs(distance);
  if (kind == Resampling::bilinear) return std::max(0.0, 1 - x);
  // Keys' cubic, with a = -1/2.
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

/// For the middle `kept` of the `to` outputs. In shrinking, the filter widens so as to take in every input.
Axis find_taps(std::int64_t from, std::int64_t to, std::int64_t kept, Resampling kind, bool has_16_bit_weights) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  const double stretch = std::max(scale, 1.0);
  const double reach = stretch * (kind == Resampling::bilinear ? 1 : 2);
  const auto skipped = static_cast<std::int64_t>(std::floor(static_cast<double>(to - kept) / 2));
  Axis axis{std::vector<Taps>(kept)};
  std::vector<std::vector<double>> exact(kept);
  double largest = 0;
  for (std::int64_t output = std::max<std::int64_t>(skipped, 0); output < std::min(to, skipped + kept); ++output) {
    const double centre = (static_cast<double>(output) + 0.5) * scale;
    const auto nearest = [&](double place) { return std::clamp<std::int64_t>(std::llround(place), 0, from); };
    std::vector<double>& weights = exact[output - skipped];
    double sum = 0;
    axis.outputs[output - skipped].first = nearest(centre - reach);
    for (std::int64_t input = nearest(centre - reach); input < nearest(centre + reach); ++input)
      sum += weights.emplace_back(filter(kind, (static_cast<double>(input) + 0.5 - centre) / stretch));
    for (double& weight : weights) largest = std::max(largest, weight /= sum);
  }
  while (has_16_bit_weights && std::lround(std::ldexp(largest, axis.bits)) >= 1 << 15) --axis.bits;
  for (std::int64_t output = 0; output < kept; ++output) {
    for (const double weight : exact[output])
      axis.outputs[output].weights.push_back(static_cast<std::int32_t>(std::lround(std::ldexp(weight, axis.bits))));
  }
  return axis;
}

/// The picture lies in the middle of one of the size `padded`, whose other pixels have that colour.
void resample(const PictureView& picture, PictureSize padded, const Colour& padding, const Axis& across,
              const Axis& down, std::span<std::uint8_t> out) {
  Range rows{padded.height, 0};
  for (const Taps& taps : down.outputs) {
    if (!taps.weights.empty()) rows = {std::min(rows.begin, taps.first), taps.first + std::ssize(taps.weights)};
  }
  const std::int64_t out_step = 3 * std::ssize(across.outputs);
  std::vector<std::uint8_t> narrowed(rows.size() * out_step);
  std::vector<std::uint8_t> line(3 * padded.width);
  for (std::int64_t y = rows.begin; y < rows.end; ++y) {
    const std::int64_t own_y = y - (padded.height - picture.height) / 2;
    for (std::int64_t x = 0; x < padded.width; ++x) {
      const std::int64_t own_x = x - (padded.width - picture.width) / 2;
      const bool is_padding = own_x < 0 || own_x >= picture.width || own_y < 0 || own_y >= picture.height;
      std::copy_n(is_padding ? padding.data() : picture.first + own_y * picture.step_down + own_x * picture.step_right,
                  3, &line[3 * x]);
    }
    for (std::int64_t x = 0; x < std::ssize(across.outputs); ++x)
      across.blend(x, &line[3 * across.outputs[x].first], 3, &narrowed[(y - rows.begin) * out_step + 3 * x]);
  }
  for (std::int64_t y = 0; y < std::ssize(down.outputs); ++y) {
    const std::uint8_t* inputs = &narrowed[std::max<std::int64_t>(down.outputs[y].first - rows.begin, 0) * out_step];
    for (std::int64_t at = 0; at < out_step; at += 3) down.blend(y, inputs + at, out_step, &out[y * out_step + at]);
  }
}

PictureSize resized(PictureSize size, const PixelFormat& format) {
  if (format.shortest_edge == 0) return format.width > 0 ? PictureSize{format.width, format.height} : size;
  const std::int64_t shorter = std::min(size.width, size.height);
  return {size.width * format.shortest_edge / shorter, size.height * format.shortest_edge / shorter};
}

}  // namespace

void fit_picture(const PictureView& picture, const PixelFormat& format, std::span<std::uint8_t> out) {
  const std::int64_t longer = std::max(picture.width, picture.height);
  const PictureSize padded = format.padding ? PictureSize{longer, longer} : PictureSize{picture.width, picture.height};
  const PictureSize size = resized(padded, format);
  const auto axis = [&](std::int64_t from, std::int64_t to) {
    return find_taps(from, to, format.side, format.resampling, /*has_16_bit_weights=*/false);
  };
  resample(picture, padded, format.padding.value_or(Colour()), axis(padded.width, size.width),
           axis(padded.height, size.height), out);
}

void resize_picture(const PictureView& picture, PictureSize size, Resampling kind, std::span<std::uint8_t> out) {
  const auto axis = [kind](std::int64_t from, std::int64_t to) {
    return find_taps(from, to, to, kind, /*has_16_bit_weights=*/true);
  };
  resample(picture, {picture.width, picture.height}, {}, axis(picture.width, size.width),
           axis(picture.height, size.height), out);
}

}  // namespace keel
