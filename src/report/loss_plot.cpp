#include "report/loss_plot.h"

#include <cmath>

#include "report/axis.h"
#include "report/canvas.h"
#include "report/lettering.h"

namespace keel {
namespace {

constexpr int width = 960;
constexpr int height = 720;
constexpr double left = 120;
constexpr double right = 920;
constexpr double top = 70;
constexpr double bottom = 630;

constexpr Pen frame_pen{{40, 40, 40}};
constexpr Pen grid_pen{{232, 232, 232}};
constexpr Pen original_pen{{31, 119, 180}, 2, 0.4};
constexpr Pen smoothed_pen{{31, 119, 180}, 2.4};

struct TextStyle {
  double size = 14;
  double anchor = 0.5;  ///< The share of the text that lies before the given point.
  bool runs_upward = false;
};

void write(Canvas& canvas, std::string_view text, Point at, const TextStyle& style = {}) {
  Lettering lettering = letter(text);
  for (Curve& stroke : lettering.strokes) {
    for (Point& point : stroke) {
      const double along = (point.x - style.anchor * lettering.width) * style.size;
      const double above = (point.y - 0.5) * style.size;
      point = style.runs_upward ? Point{at.x - above, at.y - along} : Point{at.x + along, at.y - above};
    }
  }
  canvas.draw(lettering.strokes, {frame_pen.colour, style.size / 9});
}

void draw_axes(Canvas& canvas, const ChartAxis& steps, const ChartAxis& values) {
  std::vector<Curve> grid;
  std::vector<Curve> frame{{{left, top}, {right, top}, {right, bottom}, {left, bottom}, {left, top}}};
  for (const Tick& tick : steps.ticks()) {
    const double x = std::round(std::lerp(left, right, tick.position));
    grid.push_back({{x, top}, {x, bottom}});
    frame.push_back({{x, bottom}, {x, bottom + 6}});
    write(canvas, tick.label, {x, bottom + 22});
  }
  for (const Tick& tick : values.ticks()) {
    const double y = std::round(std::lerp(bottom, top, tick.position));
    grid.push_back({{left, y}, {right, y}});
    frame.push_back({{left - 6, y}, {left, y}});
    write(canvas, tick.label, {left - 13, y}, {.anchor = 1});
  }
  canvas.draw(grid, grid_pen);
  canvas.draw(frame, frame_pen);
}

/// Above the frame, where no curve can be.
void draw_key(Canvas& canvas, std::string_view label, double x, const Pen& pen) {
  constexpr double y = top - 26;
  canvas.draw({{{x, y}, {x + 32, y}}}, pen);
  write(canvas, label, {x + 42, y}, {.anchor = 0});
}

void draw_curve(Canvas& canvas, const Curve& curve, const ChartAxis& steps, const ChartAxis& values, Pen pen) {
  constexpr std::size_t most_dots = 40;
  Curve line = keep_extremes(curve, static_cast<std::size_t>(right - left));
  std::vector<Curve> dots;
  for (Point& point : line) {
    point = {std::lerp(left, right, steps.position(point.x)), std::lerp(bottom, top, values.position(point.y))};
    if (line.size() <= most_dots) dots.push_back({point});
  }
  canvas.draw({line}, pen);
  pen.width *= 3;
  canvas.draw(dots, pen);
}

}  // namespace

std::string plot_loss(const Curve& losses, const std::string& name) {
  Extent step_extent;
  Extent value_extent;
  for (const Point& point : losses) {
    step_extent.include(point.x);
    value_extent.include(point.y);
  }
  const ChartAxis steps = ChartAxis::of_steps(step_extent);
  const ChartAxis values = ChartAxis::linear(value_extent);

  Canvas canvas(width, height);
  draw_axes(canvas, steps, values);
  draw_curve(canvas, losses, steps, values, original_pen);
  draw_curve(canvas, moving_average(losses), steps, values, smoothed_pen);
  write(canvas, "training " + name, {left, top - 28}, {.size = 18, .anchor = 0});
  write(canvas, "step", {(left + right) / 2, bottom + 56}, {.size = 16});
  write(canvas, name, {24, (top + bottom) / 2}, {.size = 16, .runs_upward = true});
  draw_key(canvas, "original", right - 270, original_pen);
  draw_key(canvas, "smoothed", right - 132, smoothed_pen);
  return canvas.to_png();
}

}  // namespace keel
