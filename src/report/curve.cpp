#include "report/curve.h"

#include <algorithm>
#include <cmath>

namespace keel {
namespace {

std::span<const Point> stretch_of(std::span<const Point> curve, std::size_t index, std::size_t count) {
  const std::size_t begin = curve.size() * index / count;
  return curve.subspan(begin, curve.size() * (index + 1) / count - begin);
}

}  // namespace

void add_if_finite(Curve& curve, std::int64_t step, double value) {
  // The difference of any two values must be finite too.
  constexpr double limit = 1e300;
  if (std::isfinite(value)) curve.push_back({static_cast<double>(step), std::clamp(value, -limit, limit)});
}

Curve keep_extremes(std::span<const Point> curve, std::size_t stretches) {
  if (curve.size() <= 2 * stretches) return {curve.begin(), curve.end()};
  Curve kept{curve.front()};
  for (std::size_t index = 0; index < stretches; ++index) {
    const auto [lowest, highest] = std::ranges::minmax_element(stretch_of(curve, index, stretches), {}, &Point::y);
    kept.push_back(*std::min(lowest, highest));
    kept.push_back(*std::max(lowest, highest));
  }
  kept.push_back(curve.back());
  kept.erase(std::ranges::unique(kept).begin(), kept.end());
  return kept;
}

Curve stretch_means(std::span<const Point> curve, std::size_t stretches) {
  Curve means(std::min(stretches, curve.size()));
  for (std::size_t index = 0; index < means.size(); ++index) {
    const std::span<const Point> stretch = stretch_of(curve, index, means.size());
    for (const Point& point : stretch) {
      means[index].x += point.x / static_cast<double>(stretch.size());
      means[index].y += point.y / static_cast<double>(stretch.size());
    }
  }
  return means;
}

Curve moving_average(Curve curve) {
  // The same as 1.8 * (sigmoid(0.05 * n) - 0.5).
  const double carried = 0.9 * std::tanh(0.025 * static_cast<double>(curve.size()));
  for (std::size_t i = 1; i < curve.size(); ++i) curve[i].y = std::lerp(curve[i].y, curve[i - 1].y, carried);
  return curve;
}

}  // namespace keel
