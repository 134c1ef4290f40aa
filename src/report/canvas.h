#pragma once

#include <array>
#include <string>

#include "report/curve.h"

namespace keel {

struct Pen {
  std::array<std::uint8_t, 3> colour{};
  double width = 1;
  double opacity = 1;
};

/// A white picture to draw on. Coordinates are pixels from the top left, and whole ones are pixels' centres.
class Canvas {
 public:
  Canvas(int width, int height);

  /// Draws smooth lines with round ends. Where they cross they are no darker, and a lone point is a dot.
  void draw(const std::vector<Curve>& lines, const Pen& pen);
  std::string to_png() const;

 private:
  int width_;
  int height_;
  std::vector<std::uint8_t> pixels_;  ///< Red, green and blue, row by row.
  std::vector<float> ink_;            ///< How much of each pixel the present lines cover.
};

}  // namespace keel
