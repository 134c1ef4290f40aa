#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace keel {

struct Point {
  double x = 0;
  double y = 0;

  bool operator==(const Point&) const = default;
};

using Curve = std::vector<Point>;

void add_if_finite(Curve& curve, std::int64_t step, double value);

/// The two ends, and the lowest and highest point of each of `stretches` equal stretches, so that no spike is lost.
Curve keep_extremes(std::span<const Point> curve, std::size_t stretches);

/// The mean point of each of `stretches` equal stretches. A shorter curve comes back as it is.
Curve stretch_means(std::span<const Point> curve, std::size_t stretches);

/// LLaMA-Factory's moving average, which smooths more the more points there are.
Curve moving_average(Curve curve);

}  // namespace keel
