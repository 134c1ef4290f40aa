#pragma once

#include <array>
#include <string_view>

// What plain_name() needs to know of towers. It cannot ask the model's family: an export matches a checkpoint's tensors
// to their originals with no model at hand.
namespace keel {

/// Files from transformers 4 have these at the top, and transformers 5 puts "model." before them.
constexpr std::array<std::string_view, 8> vision_modules{"visual.",      "audio_tower.",          "embed_vision.",
                                                         "embed_audio.", "vision_tower.",         "image_tower.",
                                                         "video_tower.", "multi_modal_projector."};

/// A level inside CLIP's tower that some releases leave out.
constexpr std::string_view optional_tower_level = "vision_model.";

}  // namespace keel
