#pragma once

#include <algorithm>
#include <limits>
#include <string>
#include <vector>

namespace keel {

/// The least and greatest of some values.
struct Extent {
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();

  bool empty() const { return low > high; }
  void include(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
};

struct Tick {
  double position = 0;  ///< From 0 to 1.
  std::string label;
};

/// An axis that covers an extent, with ticks at round numbers.
class ChartAxis {
 public:
  /// Ticks fall on whole numbers.
  static ChartAxis of_steps(Extent steps);
  static ChartAxis linear(Extent values);
  /// Logarithmic where a spike or the first updates would flatten the rest of a linear one.
  static ChartAxis fitting(Extent values);

  /// From 0 to 1.
  double position(double value) const;
  const std::vector<Tick>& ticks() const { return ticks_; }
  bool is_logarithmic() const { return is_logarithmic_; }

 private:
  ChartAxis(Extent extent, bool is_logarithmic) : extent_(extent), is_logarithmic_(is_logarithmic) {}
  void add_even_ticks(double spacing);

  Extent extent_;  ///< Of the logarithms, if it is logarithmic.
  bool is_logarithmic_;
  std::vector<Tick> ticks_;
};

}  // namespace keel
