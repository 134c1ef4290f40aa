#include "nn/vision/media_block.h"

#include <ATen/ops/index_select.h>

#include "data/media/pixels.h"
#include "kernels/autograd.h"
#include "nn/micro_batch.h"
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

}  // namespace

MediaBlock::MediaBlock(ModelBuilder& builder, const MediaBlockSpec& spec) : spec_(spec) {
  builder.within({.prefix = spec.tower_prefix, .is_unsplit = true}, [&] { tower_.emplace(builder, spec.tower); });
  builder.within({.prefix = spec.projector_prefix, .is_unsplit = true}, [&] {
    const Share whole = builder.share(spec.hidden);
    widening_ = split_outputs(builder, {"linear_1", spec.projector_bias, spec.deviation}, spec.tower.hidden,
                              spec.hidden, whole);
    output_ =
        split_outputs(builder, {"linear_2", spec.projector_bias, spec.deviation}, spec.hidden, spec.hidden, whole);
  });
}

std::vector<MediaBlock::Clip> MediaBlock::own_clips(const Pass& pass, std::vector<std::int64_t>& rows) const {
  const std::int64_t per_frame = spec_.tokens_per_frame();
  const std::int64_t frames_at_once = spec_.tower.timed_frames > 0 ? spec_.video_frames : 1;
  const int ranks = pass.mesh.layout().tensor;
  std::vector<Clip> clips;
  // The last tensor rank, which is the one that a plan rehearses, goes first.
  int turn = pass.mesh.here().tensor;
  for (const PlacedInput& medium : pass.batch.side_inputs) {
    if (!spec_.modalities.contains(medium.modality) || ++turn % ranks != 0) continue;
    const auto* pixels = static_cast<const Pixels*>(medium.data.get());
    for (std::size_t i = 0; i < medium.rows.size(); ++i) {
      const std::int64_t frame = medium.features[i] / per_frame;
      const std::int64_t first_frame = frame / frames_at_once * frames_at_once;
      if (i == 0 || clips.back().frames.begin != first_frame) {
        const Range frames{first_frame, first_frame + (medium.modality == "video" ? frames_at_once : 1)};
        clips.push_back({.pixels = pixels, .frames = frames, .first = std::ssize(rows)});
      }
      // Counted from the frame's end, so as to pass over a class token that is not kept.
      clips.back().outputs.push_back((frame - first_frame + 1) * spec_.tower.rows_per_frame() - per_frame +
                                     medium.features[i] % per_frame);
      rows.push_back(medium.rows[i]);
    }
  }
  return clips;
}

Tensor MediaBlock::encode(const Pass& own, const std::vector<Clip>& clips) const {
  const auto each_clip = [this, &own, clips](const Tensor& rows, const auto& use) {
    for (const Clip& clip : clips) {
      tower_->encode(own, clip.pixels, clip.frames, [&](const Tensor& outputs) {
        const Tensor wanted = padded_indices(clip.outputs, outputs.size(0), own.options.device());
        use(outputs, wanted, rows.narrow(0, clip.first, wanted.size(0)));
      });
    }
  };
  Operation operation({});
  Tensor features = own.new_rows(own.batch.rows, spec_.tower.hidden).zero_();
  each_clip(features, [](const Tensor& outputs, const Tensor& wanted, Tensor place) {
    at::index_select_out(place, outputs, 0, wanted);
  });
  if (!tower_->is_trained()) return features;
  // A clip at a time again, so that the memory does not grow with their number.
  return operation.finish({features}, [each_clip](const Tensors& gradients) {
    const at::AutoGradMode recording(true);
    each_clip(gradients[0], [](const Tensor& outputs, const Tensor& wanted, const Tensor& gradient) {
      run_backward({outputs}, {outputs.new_zeros(outputs.sizes()).index_copy_(0, wanted, gradient)});
    });
    return Tensors{};
  })[0];
}

Activations MediaBlock::forward(const Pass& pass, const Activations& inputs) const {
  std::vector<std::int64_t> rows;
  const std::vector<Clip> clips = own_clips(pass, rows);
  // With no media it keeps a row, and so allocates as any other micro-batch does.
  const Pass& own = pass.with_rows(std::max<std::int64_t>(1, std::ssize(rows)));
  const Tensor wide = widening_(own, encode(own, clips));
  const Tensor projected = output_(own, ops::activate(own, spec_.projector_activation, wide));
  const Tensor features = ops::leave_split(pass, spread_rows(pass, own, projected, std::move(rows)));
  return {{hidden_name, ops::add(pass, inputs.at(hidden_name), features)}};
}

}  // namespace keel
