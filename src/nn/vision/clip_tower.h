#pragma once

#include <memory>

#include "nn/blocks.h"
#include "nn/vision/tower.h"

namespace keel {

/// CLIP's vision transformer, with LanguageBind's attention across frames as an option.
struct ClipTowerSpec {
  std::int64_t hidden = 0;
  std::int64_t heads = 0;
  std::int64_t width = 0;  ///< Of the feed-forward layers.
  std::int64_t layers = 0;
  std::int64_t used_layers = 0;  ///< The features are the outputs of this many.
  std::int64_t side = 0;         ///< In pixels, as is `patch`.
  std::int64_t patch = 0;
  Activation activation = Activation::quick_gelu;
  double eps = 0;
  std::int64_t timed_frames = 0;  ///< If above 0, it attends across up to that many frames.
  // What the model takes of it.
  bool keeps_class_token = false;
  std::int64_t video_frames = 0;

  /// The class token, then the patches.
  std::int64_t rows_per_frame() const { return 1 + side / patch * (side / patch); }
  std::int64_t tokens_per_frame() const { return rows_per_frame() - (keeps_class_token ? 0 : 1); }
};

/// Reads a CLIP or LanguageBind `vision_config`. `feature_layer` counts the embedding as 0, or from the end.
ClipTowerSpec read_clip_tower(const HfConfig& config, std::int64_t feature_layer);

class ClipTower final : public Tower {
 public:
  ClipTower(ModelBuilder& builder, const ClipTowerSpec& spec);

  std::int64_t width() const override { return spec_.hidden; }
  Clip clip_with(const PlacedInput& input, std::int64_t feature) const override;
  void encode(const Pass& outer, const Clip& clip, const Finish& finish) const override;

 private:
  struct Timing {
    Parameter* embedding;  // [1, timed frames, hidden]
    ops::NormWeights norm;
    SelfAttention attention;
  };

  struct Layer {
    std::optional<Timing> timing;
    DecoderLayer spatial;
  };

  Layer declare_layer(ModelBuilder& builder, std::int64_t number) const;
  Tensor embed(const Pass& pass, const Pixels* pixels, Range frames) const;
  Tensor attend_across_frames(const Pass& pass, const Timing& timing, const Tensor& x) const;

  ClipTowerSpec spec_;
  Parameter* class_token_;
  Parameter* patches_;
  Parameter* positions_;
  ops::NormWeights first_norm_;
  std::vector<Layer> layers_;
};

}  // namespace keel
