#pragma once

#include <memory>

#include "nn/blocks.h"

namespace keel {

struct Pixels;

/// CLIP's vision transformer, with LanguageBind's attention across frames as an option.
struct TowerSpec {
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

  /// The class token, then the patches.
  std::int64_t rows_per_frame() const { return 1 + side / patch * (side / patch); }
};

/// Reads a CLIP or LanguageBind `vision_config`. `feature_layer` counts the embedding as 0, or from the end.
TowerSpec read_tower(const HfConfig& config, std::int64_t feature_layer);

/// It communicates with no rank, so a rank may run it as often as its own samples need.
class VisionTower {
 public:
  /// The builder's scope must be unsplit.
  VisionTower(ModelBuilder& builder, const TowerSpec& spec);

  /// The features [frames * rows_per_frame, hidden] of those frames. With no pixels, as in a rehearsal, they are of
  /// black ones. `finish` is called while the features can still be differentiated.
  void encode(const Pass& outer, const Pixels* pixels, Range frames,
              const std::function<void(const Tensor&)>& finish) const;

  const TowerSpec& spec() const { return spec_; }
  bool is_trained() const { return is_trained_; }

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

  TowerSpec spec_;
  Parameter* class_token_;
  Parameter* patches_;
  Parameter* positions_;
  ops::NormWeights first_norm_;
  std::vector<Layer> layers_;
  bool is_trained_;
  Mesh alone_;
};

}  // namespace keel
