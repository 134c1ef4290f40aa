#pragma once

#include <set>

#include "nn/blocks.h"
#include "nn/vision/tower.h"

namespace keel {

/// A plain MLP from a tower's output to the language model's width.
struct ProjectorSpec {
  std::string prefix;
  FeedForwardSpec mlp;
  std::optional<NormSpec> norm;  ///< Before it.
  std::int64_t norm_width = 0;   ///< It normalises each run of so many columns alone.
  /// The name under which the block hands on its features. Those for `hidden_name` are added to the embedding.
  std::string output = hidden_name;
};

struct MediaBlockSpec {
  std::set<std::string> modalities;  ///< Those that it takes.
  std::string tower_prefix;
  std::function<std::unique_ptr<const Tower>(ModelBuilder&)> declare_tower;
  std::vector<ProjectorSpec> projectors;  ///< One for each of the tower's outputs.
  std::int64_t hidden = 0;                ///< The language model's.
  bool takes_grids = false;               ///< In a run that has none it then does no work.
};

/// Puts the projected features of images or videos in their rows. Tensor ranks take turns with the media and sum the
/// results, which are the block's only collectives, and are made whether or not a micro-batch has any.
class MediaBlock final : public Block {
 public:
  MediaBlock(ModelBuilder& builder, const MediaBlockSpec& spec);

  /// It claims no cost, which keeps it on the first stage, where the pixels are.
  BlockTraits traits() const override;
  Activations forward(const Pass& pass, const Activations& inputs) const override;

 private:
  struct Projector {
    std::optional<ops::NormWeights> norm;
    Linear widening;
    Linear output;
  };
  /// A clip, and what this rank takes of it.
  struct Excerpt {
    Tower::Clip clip;
    std::vector<std::int64_t> outputs;  // the tower's rows that are wanted
    std::int64_t first = 0;             // where they go among the features
  };

  /// Lists the rows that the features are for in `rows`.
  std::vector<Excerpt> own_excerpts(const Pass& pass, std::vector<std::int64_t>& rows) const;
  /// The features for each projector, with the rows of `own`.
  Tensors encode(const Pass& pass, const Pass& own, const std::vector<Excerpt>& excerpts) const;
  /// For each projector, [residual rows, hidden].
  Tensors project(const Pass& pass) const;

  MediaBlockSpec spec_;
  std::unique_ptr<const Tower> tower_;
  bool trains_tower_ = false;
  std::vector<Projector> projectors_;
};

/// Gives the model such a block, at that place among its blocks.
void add_media_block(Architecture& model, const MediaBlockSpec& spec, std::int64_t place = 1);

}  // namespace keel
