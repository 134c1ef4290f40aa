#include "report/canvas.h"

#include <zlib.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace keel {
namespace {

constexpr std::size_t channels = 3;

double distance_to_segment(Point point, Point from, Point to) {
  const Point along{to.x - from.x, to.y - from.y};
  const Point offset{point.x - from.x, point.y - from.y};
  const double length_squared = along.x * along.x + along.y * along.y;
  const double share =
      length_squared > 0 ? std::clamp((offset.x * along.x + offset.y * along.y) / length_squared, 0.0, 1.0) : 0;
  return std::hypot(offset.x - share * along.x, offset.y - share * along.y);
}

std::string big_endian(std::size_t number) {
  std::string bytes;
  for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(number >> shift);
  return bytes;
}

std::string png_chunk(const std::string& type, const std::string& contents) {
  const std::string body = type + contents;
  return big_endian(contents.size()) + body +
         big_endian(::crc32_z(0, reinterpret_cast<const Bytef*>(body.data()), body.size()));
}

std::string deflated(const std::vector<std::uint8_t>& bytes) {
  uLongf size = ::compressBound(bytes.size());
  std::string packed(size, '\0');
  const int status = ::compress(reinterpret_cast<Bytef*>(packed.data()), &size, bytes.data(), bytes.size());
  if (status != Z_OK) throw failure("cannot compress a plot: {}.", ::zError(status));
  packed.resize(size);
  return packed;
}

}  // namespace

Canvas::Canvas(int width, int height)
    : width_(width), height_(height), pixels_(channels * width * height, 255), ink_(pixels_.size() / channels) {}

void Canvas::draw(const std::vector<Curve>& lines, const Pen& pen) {
  const double reach = pen.width / 2 + 0.5;
  const auto pixels_near = [reach](double a, double b, int count) {
    return std::pair(static_cast<int>(std::clamp<double>(std::min(a, b) - reach, 0, count)),
                     static_cast<int>(std::clamp<double>(std::max(a, b) + reach + 1, 0, count)));
  };
  std::vector<std::size_t> inked;
  for (const Curve& line : lines) {
    for (std::size_t i = 0; i < line.size(); ++i) {
      const Point from = line[i == 0 ? 0 : i - 1];
      const auto [left, right] = pixels_near(from.x, line[i].x, width_);
      const auto [top, bottom] = pixels_near(from.y, line[i].y, height_);
      for (int y = top; y < bottom; ++y) {
        for (int x = left; x < right; ++x) {
          const double cover = reach - distance_to_segment({1.0 * x, 1.0 * y}, from, line[i]);
          const std::size_t pixel = static_cast<std::size_t>(y) * width_ + x;
          if (cover <= ink_[pixel]) continue;
          if (ink_[pixel] == 0) inked.push_back(pixel);
          ink_[pixel] = static_cast<float>(std::min(cover, 1.0));
        }
      }
    }
  }
  for (const std::size_t pixel : inked) {
    for (std::size_t channel = 0; channel < channels; ++channel) {
      std::uint8_t& level = pixels_[pixel * channels + channel];
      level = static_cast<std::uint8_t>(std::lround(std::lerp(level, pen.colour[channel], ink_[pixel] * pen.opacity)));
    }
    ink_[pixel] = 0;
  }
}

std::string Canvas::to_png() const {
  const auto row_size = static_cast<std::ptrdiff_t>(channels * width_);
  std::vector<std::uint8_t> rows;
  for (auto row = pixels_.begin(); row != pixels_.end(); row += row_size) {
    rows.push_back(0);  // No filter.
    rows.insert(rows.end(), row, row + row_size);
  }
  const std::string eight_bit_rgb{8, 2, 0, 0, 0};
  return "\x89PNG\r\n\x1A\n" + png_chunk("IHDR", big_endian(width_) + big_endian(height_) + eight_bit_rgb) +
         png_chunk("IDAT", deflated(rows)) + png_chunk("IEND", "");
}

}  // namespace keel
