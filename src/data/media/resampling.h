#pragma once

#include <span>

#include "data/media/decoder.h"
#include "data/media/pixel_format.h"

namespace keel {

/// Pads, resizes and crops the picture into `out`, [side, side, 3], with Pillow's arithmetic. ATen has the same filter,
/// but its tensors would come from the training step's pool, at times that no plan can know.
void fit_picture(const PictureView& picture, const PixelFormat& format, std::span<std::uint8_t> out);

/// Resizes the whole picture into `out`, [height, width, 3], with torchvision's arithmetic, whose weights are coarser.
void resize_picture(const PictureView& picture, PictureSize size, Resampling kind, std::span<std::uint8_t> out);

}  // namespace keel
