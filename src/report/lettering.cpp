#include "report/lettering.h"

#include <cmath>
#include <map>
#include <numbers>

namespace keel {
namespace {

// Glyphs are drawn on a grid on which a digit is 14 high and an x is 10.
constexpr double digit_height = 14;
constexpr double gap = 3.6;

/// Part of an ellipse, between two angles in degrees.
Curve arc(Point centre, Point radii, double from, double to) {
  constexpr int pieces = 20;
  Curve curve;
  for (int i = 0; i <= pieces; ++i) {
    const double angle = std::lerp(from, to, 1.0 * i / pieces) * std::numbers::pi / 180;
    curve.push_back({centre.x + radii.x * std::cos(angle), centre.y + radii.y * std::sin(angle)});
  }
  return curve;
}

Curve ring(Point centre, Point radii) { return arc(centre, radii, 0, 360); }

Curve stem(double x, double from, double to) { return {{x, from}, {x, to}}; }

/// One stroke that goes on as another.
Curve then(Curve first, const Curve& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Curve arch(double left, double right) {
  return then(arc({(left + right) / 2, 6.5}, {(right - left) / 2, 3.5}, 180, 0), stem(right, 6.5, 0));
}

std::map<char, Lettering> make_glyphs() {
  const Curve bowl = ring({4, 5}, {4, 5});
  std::map<char, Lettering> glyphs;
  const auto add = [&glyphs](char name, double width, std::initializer_list<Curve> strokes) {
    glyphs[name] = {strokes, width};
  };
  add(' ', 3, {});
  add('-', 5, {{{0, 6}, {5, 6}}});
  add('.', 1, {ring({0.5, 0.4}, {0.4, 0.4})});
  add('0', 8, {ring({4, 7}, {4, 7})});
  add('1', 8, {{{1, 11.5}, {4.5, 14}, {4.5, 0}}});
  add('2', 8, {then(arc({4, 10.2}, {3.8, 3.8}, 165, -40), {{0, 0}, {8, 0}})});
  add('3', 8, {arc({3.8, 10.7}, {3.7, 3.3}, 155, -95), arc({3.8, 3.7}, {4.2, 3.7}, 95, -155)});
  add('4', 8, {{{6.2, 0}, {6.2, 14}, {-0.3, 4}, {8.6, 4}}});
  add('5', 8, {then({{7.3, 14}, {1.3, 14}}, arc({3.6, 4.5}, {4.3, 4.5}, 130, -145))});
  add('6', 8, {ring({4, 4.3}, {4, 4.3}), arc({5.5, 5}, {5.5, 9}, 78, 185)});
  add('7', 8, {{{0, 14}, {8, 14}, {2.8, 0}}});
  add('8', 8, {ring({4, 10.8}, {3.5, 3.2}), ring({4, 3.8}, {4, 3.8})});
  add('9', 8, {ring({4, 9.7}, {4, 4.3}), arc({2.5, 9}, {5.5, 9}, 5, -102)});
  add('M', 11, {{{0, 0}, {0, 14}, {5.5, 3}, {11, 14}, {11, 0}}});
  add('a', 8, {bowl, stem(8, 10, 0)});
  add('d', 8, {bowl, stem(8, 15, 0)});
  add('e', 8, {then({{0, 5.2}}, arc({4.1, 5}, {4.1, 5}, 2, 320))});
  add('g', 8, {bowl, then({{8, 10}}, arc({4, -0.5}, {4, 4}, 0, -145))});
  add('h', 7.5, {stem(0, 15, 0), arch(0, 7.5)});
  add('i', 0.6, {stem(0.3, 10, 0), ring({0.3, 14}, {0.3, 0.3})});
  add('k', 7, {stem(0, 15, 0), {{6.5, 10}, {0, 4}}, {{2.3, 6}, {7, 0}}});
  add('l', 0.6, {stem(0.3, 15, 0)});
  add('m', 13, {stem(0, 10, 0), arch(0, 6.5), arch(6.5, 13)});
  add('n', 7.5, {stem(0, 10, 0), arch(0, 7.5)});
  add('o', 8, {bowl});
  add('p', 8, {bowl, stem(0, 10, -4.5)});
  add('r', 4.5, {stem(0, 10, 0), arc({4, 6}, {4, 4}, 180, 78)});
  add('s', 6.5, {then(arc({3.3, 7.5}, {3.1, 2.5}, 30, 255), arc({3.2, 2.5}, {3.3, 2.5}, 75, -155))});
  add('t', 5, {then({{1.8, 13}}, arc({4.3, 2.5}, {2.5, 2.5}, 180, 290)), {{-0.3, 10}, {5, 10}}});
  add('v', 7.5, {{{0, 10}, {3.75, 0}, {7.5, 10}}});
  return glyphs;
}

}  // namespace

Lettering letter(std::string_view text) {
  static const std::map<char, Lettering> glyphs = make_glyphs();
  Lettering line;
  double left = 0;
  for (const char character : text) {
    const Lettering& glyph = glyphs.at(character);
    for (Curve stroke : glyph.strokes) {
      for (Point& point : stroke) point = {(left + point.x) / digit_height, point.y / digit_height};
      line.strokes.push_back(std::move(stroke));
    }
    line.width = (left + glyph.width) / digit_height;
    left += glyph.width + gap;
  }
  return line;
}

}  // namespace keel
