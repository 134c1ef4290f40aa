#pragma once

#include <set>

#include "nn/vision/vision_tower.h"

namespace keel {

struct MediaBlockSpec {
  std::set<std::string> modalities;  ///< Those that it takes.
  std::string tower_prefix;
  TowerSpec tower;
  bool keeps_class_token = false;
  std::int64_t video_frames = 0;
  std::string projector_prefix;
  Activation projector_activation = Activation::gelu;
  bool projector_bias = true;
  std::int64_t hidden = 0;  ///< The language model's.
  double deviation = 0;     ///< Of the projector's initial weights.

  std::int64_t tokens_per_frame() const { return tower.rows_per_frame() - (keeps_class_token ? 0 : 1); }
};

/// Adds the projected features of images or videos to their rows of the embedding. Tensor ranks take turns with the
/// media and sum the results, which is the block's one collective, and is made whether or not there are any.
class MediaBlock final : public Block {
 public:
  MediaBlock(ModelBuilder& builder, const MediaBlockSpec& spec);
  /// It claims no cost, which keeps it on the first stage, where the pixels are.
  BlockTraits traits() const override { return {.outputs = {{hidden_name, spec_.hidden}}}; }
  Activations forward(const Pass& pass, const Activations& inputs) const override;

 private:
  /// Frames that go through the tower together.
  struct Clip {
    const Pixels* pixels;
    Range frames;
    std::vector<std::int64_t> outputs;  // the tower's rows that are wanted
    std::int64_t first = 0;             // where they go among the features
  };

  /// Lists the rows that the features are for in `rows`.
  std::vector<Clip> own_clips(const Pass& pass, std::vector<std::int64_t>& rows) const;
  Tensor encode(const Pass& own, const std::vector<Clip>& clips) const;

  MediaBlockSpec spec_;
  std::optional<VisionTower> tower_;
  Linear widening_;
  Linear output_;
};

}  // namespace keel
