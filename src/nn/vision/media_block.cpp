#include "nn/vision/media_block.h"

#include <ATen/ops/index_select.h>

#include "nn/micro_batch.h"
#include "nn/rank_builder.h"
#include "nn/tensor_parallel.h"

namespace keel {
namespace {

/// A tensor of the micro-batch's rows: x's in the places `rows`, and zeros elsewhere.
Tensor spread_rows(const Pass& pass, const Pass& own, const Tensor& x, std::vector<std::int64_t> rows) {
  Operation operation({x});
  const std::int64_t count = std::ssize(rows);
  const Tensor places = padded_indices(std::move(rows), pass.batch.capacity, pass.options.device());
  const Tensor spread = pass.new_rows(pass.batch.rows, x.size(1)).zero_().index_copy_(0, places, x.narrow(0, 0, count));
  return operation.finish({spread}, [&own, places](const Tensors& gradients) {
    const Tensor gradient = own.new_rows(own.batch.rows, gradients[0].size(1)).zero_();
    Tensor filled = gradient.narrow(0, 0, places.size(0));
    at::index_select_out(filled, gradients[0], 0, places);
    return Tensors{gradient};
  })[0];
}

/// Zeros that take a gradient, as every output of a block must.
Tensor no_features(const Pass& pass, const Tensor& like) {
  return Operation({}).finish({pass.new_like(like).zero_()}, [](const Tensors& /*gradients*/) { return Tensors{}; })[0];
}

}  // namespace

MediaBlock::MediaBlock(ModelBuilder& builder, const MediaBlockSpec& spec) : spec_(spec) {
  builder.within({.prefix = spec.tower_prefix, .is_unsplit = true}, [&] { tower_ = spec.declare_tower(builder); });
  trains_tower_ = rank_builder(builder).block_has_trained_parameters();
  for (const ProjectorSpec& projector : spec.projectors) {
    builder.within({.prefix = projector.prefix, .is_unsplit = true}, [&] {
      const FeedForwardSpec& mlp = projector.mlp;
      projectors_.push_back(
          {projector.norm ? std::optional(declare_norm(builder, *projector.norm, projector.norm_width)) : std::nullopt,
           split_outputs(builder, mlp.activated, tower_->width(), mlp.width, builder.share(mlp.width)),
           split_outputs(builder, mlp.output, mlp.width, spec.hidden, builder.share(spec.hidden))});
    });
  }
}

BlockTraits MediaBlock::traits() const {
  BlockTraits traits;
  for (const ProjectorSpec& projector : spec_.projectors) traits.outputs[projector.output] = spec_.hidden;
  return traits;
}

std::vector<MediaBlock::Excerpt> MediaBlock::own_excerpts(const Pass& pass, std::vector<std::int64_t>& rows) const {
  const int ranks = pass.mesh.layout().tensor;
  std::vector<Excerpt> excerpts;
  // The last tensor rank, which is the one that a plan rehearses, goes first.
  int turn = pass.mesh.here().tensor;
  for (const PlacedInput& medium : pass.batch.side_inputs) {
    if (!spec_.modalities.contains(medium.modality) || ++turn % ranks != 0) continue;
    for (std::size_t i = 0; i < medium.rows.size(); ++i) {
      const auto place_in = [&](const Excerpt& excerpt) { return medium.features[i] - excerpt.clip.first_feature; };
      if (i == 0 || place_in(excerpts.back()) >= std::ssize(excerpts.back().clip.rows))
        excerpts.push_back({.clip = tower_->clip_with(medium, medium.features[i]), .first = std::ssize(rows)});
      Excerpt& excerpt = excerpts.back();
      excerpt.outputs.push_back(excerpt.clip.rows[place_in(excerpt)]);
      rows.push_back(medium.rows[i]);
    }
  }
  return excerpts;
}

Tensors MediaBlock::encode(const Pass& pass, const Pass& own, const std::vector<Excerpt>& excerpts) const {
  // `use` gets the tower's pass, its outputs, the rows that are wanted of each, and their places in `all`.
  const auto each_clip = [this, &pass, excerpts](const Tensors& all, const auto& use) {
    for (const Excerpt& excerpt : excerpts) {
      tower_->encode(pass, excerpt.clip, [&](const Pass& inner, const Tensors& outputs) {
        const Tensor wanted =
            padded_indices(excerpt.outputs, inner.capacity_for(outputs[0].size(0)), pass.options.device());
        Tensors places = all;
        for (Tensor& place : places) place = place.narrow(0, excerpt.first, wanted.size(0));
        use(inner, outputs, wanted, places);
      });
    }
  };

  Operation operation({});
  Tensors features(projectors_.size());
  for (Tensor& tensor : features) tensor = own.new_rows(own.batch.rows, tower_->width()).zero_();
  each_clip(features, [](const Pass& /*inner*/, const Tensors& outputs, const Tensor& wanted, Tensors& places) {
    for (std::size_t i = 0; i < outputs.size(); ++i) at::index_select_out(places[i], outputs[i], 0, wanted);
  });
  if (!trains_tower_) return features;

  // A clip at a time again, so that the memory does not grow with their number.
  return operation.finish(features, [each_clip](const Tensors& gradients) {
    const at::AutoGradMode recording(true);
    each_clip(gradients, [](const Pass& inner, const Tensors& outputs, const Tensor& wanted, Tensors& places) {
      for (std::size_t i = 0; i < outputs.size(); ++i)
        places[i] = inner.new_like(outputs[i]).zero_().index_copy_(0, wanted, places[i]);
      run_backward(outputs, places);
    });
    return Tensors{};
  });
}

Tensors MediaBlock::project(const Pass& pass) const {
  std::vector<std::int64_t> rows;
  const std::vector<Excerpt> excerpts = own_excerpts(pass, rows);
  // With no media it keeps a row, and so allocates as any other micro-batch does.
  const Pass& own = pass.with_rows(std::max<std::int64_t>(1, std::ssize(rows)));
  Tensors results = encode(pass, own, excerpts);
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Projector& projector = projectors_[i];
    const Tensor x = std::exchange(results[i], Tensor());
    const Tensor wide = projector.widening(own, projector.norm ? ops::normalise(own, *projector.norm, x).features : x);
    const Tensor projected = projector.output(own, ops::activate(own, spec_.projectors[i].mlp.activation, wide));
    results[i] = ops::leave_split(pass, spread_rows(pass, own, projected, rows));
  }
  return results;
}

Activations MediaBlock::forward(const Pass& pass, const Activations& inputs) const {
  const Tensor& embedded = inputs.at(hidden_name);
  const bool is_idle = spec_.takes_grids && pass.batch.frame_capacity == 0;
  const Tensors features = is_idle ? Tensors() : project(pass);
  Activations outputs;
  for (std::size_t i = 0; i < projectors_.size(); ++i) {
    const std::string& name = spec_.projectors[i].output;
    if (name == hidden_name) {
      outputs[name] = is_idle ? embedded : ops::add(pass, embedded, features[i]);
    } else {
      outputs[name] = is_idle ? no_features(pass, embedded) : features[i];
    }
  }
  return outputs;
}

void add_media_block(Architecture& model, const MediaBlockSpec& spec, std::int64_t place) {
  model.add_blocks = [spec, place, add_others = model.add_blocks](ModelBuilder& builder) {
    add_others(builder);
    builder.add_block<MediaBlock>(spec.modalities.contains("image") ? "image tower" : "video tower", spec);
    builder.move_last_block_to(place);
  };
}

}  // namespace keel
