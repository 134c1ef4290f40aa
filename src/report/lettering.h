#pragma once

#include <string_view>

#include "report/curve.h"

namespace keel {

/// Text as pen strokes, so that a plot needs no font. A digit is 1 high; y is up from the baseline.
struct Lettering {
  std::vector<Curve> strokes;
  double width = 0;
};

/// It has the characters of numbers and of the plots' labels only, and throws on any other.
Lettering letter(std::string_view text);

}  // namespace keel
