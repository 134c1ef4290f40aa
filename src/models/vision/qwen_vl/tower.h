#pragma once

#include "nn/blocks.h"
#include "nn/vision/tower.h"

namespace keel {

/// How a picture is cut up: into patches, of which a square makes a token.
struct Patching {
  std::int64_t patch = 0;   ///< Its side, in pixels.
  std::int64_t frames = 0;  ///< That a patch spans. An image is repeated.
  std::int64_t merge = 0;   ///< The side of a token, in patches.

  std::int64_t token_side() const { return merge * patch; }
  std::int64_t patches_per_token() const { return merge * merge; }
};

struct QwenTowerSpec {
  Patching patching;
  std::int64_t hidden = 0;
  double deviation = 0;
  bool has_patch_bias = false;
  std::int64_t position_side = 0;  ///< Of a square of learnt positions, which is stretched over the picture; or 0.
  std::vector<DecoderLayerSpec> layers;
  std::int64_t window = 0;         ///< The side, in tokens, of the squares within which some layers attend; or 0.
  std::vector<bool> sees_all;      ///< For each layer, if there is a window.
  std::vector<std::int64_t> taps;  ///< Ascending. These layers' results are outputs too, before the last one's.
};

/// Qwen's vision transformer, which takes a picture at its own size. A row of its outputs is a token's patches, side by
/// side. Patches attend within their frame, so it runs one frame of the grid at a time.
class QwenTower final : public Tower {
 public:
  QwenTower(ModelBuilder& builder, const QwenTowerSpec& spec);

  std::int64_t width() const override { return spec_.patching.patches_per_token() * spec_.hidden; }
  Clip clip_with(const PlacedInput& input, std::int64_t feature) const override;
  void encode(const Pass& outer, const Clip& clip, const Finish& finish) const override;

 private:
  /// A patch's place in its frame, in patches.
  struct Place {
    std::int64_t row;
    std::int64_t column;
  };

  /// The frame's tokens, by window. Those are in rows, as are the tokens in each.
  std::vector<std::vector<std::int64_t>> windows_of(const PlacedInput& input) const;
  /// For each row of the tower.
  std::vector<Place> places_of(const Clip& clip) const;
  /// [rows, channels * frames * patch * patch]
  Tensor cut_into_patches(const Pass& pass, const Clip& clip, const std::vector<Place>& places) const;
  Tensor learnt_positions(const Pass& pass, const PlacedInput& input, const std::vector<Place>& places) const;

  QwenTowerSpec spec_;
  Parameter* patches_;
  Parameter* patch_bias_ = nullptr;
  Parameter* positions_ = nullptr;
  std::vector<DecoderLayer> layers_;
};

}  // namespace keel
