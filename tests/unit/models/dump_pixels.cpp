// dump_pixels FOLDER SIDE FRAMES FILE writes what a tower would be given, as fp32 [frames, side, side, 3], for
// comparison with transformers. FOLDER holds the processor's settings. With several frames, FILE is a video.
#include <iostream>

#include "data/media/pixels.h"
#include "models/llava/preprocessing.h"

int main(int count, char** values) try {
  using namespace keel;
  const std::vector<std::string> arguments(values + 1, values + count);
  const MediumShape shape{.side = std::stoll(arguments.at(1)), .frames = std::stoll(arguments.at(2))};
  const MediumKind kind = shape.frames > 1 ? MediumKind::video : MediumKind::image;
  MediumFormat format = read_medium_format(find_processor(arguments[0], kind), shape);
  format.most_pixels = DataConfig().max_pixels;
  const Decoded decoded = decode_medium(arguments.at(3), kind, format);
  if (!decoded.fault.empty()) throw bad_input("{}", decoded.fault);
  for (std::int64_t at = 0; at < std::ssize(decoded.pixels.rgb); ++at) {
    const float value = decoded.pixels.value(at / 3, at % 3);
    std::cout.write(reinterpret_cast<const char*>(&value), sizeof value);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
