#include "nn/vision/clip_tower.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include <cmath>

#include "data/media/pixels.h"
#include "device/storage.h"

namespace keel {
namespace {

constexpr std::int64_t channels = 3;
constexpr double usual_deviation = 0.02;

double inverse_root(std::int64_t size) { return 1 / std::sqrt(static_cast<double>(size)); }

AttentionSpec tower_attention(const ClipTowerSpec& tower, const std::string& name) {
  const double deviation = inverse_root(tower.hidden * 2 * tower.layers);
  return {.heads = tower.heads,
          .kv_heads = tower.heads,
          .head_size = tower.hidden / tower.heads,
          .scale = inverse_root(tower.hidden / tower.heads),
          .query = {name + ".q_proj", true, deviation},
          .key = {name + ".k_proj", true, deviation},
          .value = {name + ".v_proj", true, deviation},
          .output = {name + ".out_proj", true, inverse_root(tower.hidden)},
          .causal = false};
}

/// [frames * rows_per_frame, channels * patch * patch], with zeros in the class tokens' rows.
std::vector<float> cut_into_patches(const ClipTowerSpec& tower, const Pixels* pixels, Range frames) {
  const std::int64_t patch = tower.patch;
  const std::int64_t across = tower.side / patch;
  std::vector<float> values(frames.size() * tower.rows_per_frame() * channels * patch * patch);
  for (std::int64_t frame = 0; pixels != nullptr && frame < frames.size(); ++frame) {
    for (std::int64_t y = 0; y < across * patch; ++y) {
      for (std::int64_t x = 0; x < across * patch; ++x) {
        const std::int64_t row = frame * tower.rows_per_frame() + 1 + y / patch * across + x / patch;
        const std::int64_t pixel = ((frames.begin + frame) * tower.side + y) * tower.side + x;
        for (std::int64_t channel = 0; channel < channels; ++channel) {
          values[((row * channels + channel) * patch + y % patch) * patch + x % patch] = pixels->value(pixel, channel);
        }
      }
    }
  }
  return values;
}

/// Reads the rows as `runs` equal runs, and returns the runs' first rows, then their second, and so on.
Tensor interleaved(const Tensor& x, std::int64_t runs) {
  return x.view({runs, -1, x.size(1)}).transpose(0, 1).contiguous().view(x.sizes());
}

}  // namespace

ClipTowerSpec read_clip_tower(const HfConfig& config, std::int64_t feature_layer) {
  const std::string type = config.text("model_type", "clip_vision_model");
  if (type != "clip_vision_model")
    throw config.refuse("model_type", "keel has only CLIP's vision tower, `clip_vision_model`. Choose such a model.");
  if (config.size("num_channels", channels) != channels) throw config.refuse("num_channels", "keel reads only RGB.");
  if (config.rate("attention_dropout", 0) != 0)
    throw config.refuse("attention_dropout", "keel's towers have no dropout. Set it to 0.");
  ClipTowerSpec tower{.hidden = config.size("hidden_size", 768),
                      .heads = config.size("num_attention_heads", 12),
                      .width = config.size("intermediate_size", 3072),
                      .layers = config.size("num_hidden_layers", 12),
                      .side = config.size("image_size", 224),
                      .patch = config.size("patch_size", 32),
                      .activation = config.activation("hidden_act", "quick_gelu"),
                      .eps = config.positive("layer_norm_eps", 1e-5),
                      .timed_frames = config.flag("add_time_attn", false) ? config.size("num_frames", 1) : 0};
  if (tower.hidden % tower.heads != 0)
    throw config.refuse("num_attention_heads", fmt::format("it must divide hidden_size, {}.", tower.hidden));
  for (const auto& [field, size] : {std::pair{"hidden_size", tower.hidden},
                                    {"intermediate_size", tower.width},
                                    {"num_frames", tower.timed_frames}}) {
    if (size > 1 << 20) throw config.refuse(field, "no tower is so large.");
  }
  if (tower.side > 4096 || tower.side < tower.patch)
    throw config.refuse("image_size", fmt::format("it must be from patch_size, {}, to 4,096.", tower.patch));
  tower.used_layers = feature_layer < 0 ? tower.layers + 1 + feature_layer : feature_layer;
  if (tower.used_layers < 0 || tower.used_layers > tower.layers || tower.layers > 4096)
    throw config.refuse("num_hidden_layers",
                        fmt::format("vision_feature_layer is {}. Make them agree.", feature_layer));
  return tower;
}

ClipTower::ClipTower(ModelBuilder& builder, const ClipTowerSpec& spec)
    : spec_(spec),
      class_token_(
          builder.replicated({"embeddings.class_embedding", {spec.hidden}, {.deviation = inverse_root(spec.hidden)}})),
      patches_(builder.replicated({"embeddings.patch_embedding.weight",
                                   {spec.hidden, channels, spec.patch, spec.patch},
                                   {.deviation = usual_deviation}})),
      positions_(builder.replicated({"embeddings.position_embedding.weight",
                                     {spec.rows_per_frame(), spec.hidden},
                                     {.deviation = usual_deviation}})),
      first_norm_(declare_norm(builder, {"pre_layrnorm", NormKind::layer, spec.eps}, spec.hidden)) {
  for (std::int64_t number = 0; number < spec.used_layers; ++number) layers_.push_back(declare_layer(builder, number));
  builder.within({.is_unused = true}, [&] {
    for (std::int64_t number = spec.used_layers; number < spec.layers; ++number) declare_layer(builder, number);
    declare_norm(builder, {"post_layernorm", NormKind::layer, spec.eps}, spec.hidden);
  });
}

ClipTower::Layer ClipTower::declare_layer(ModelBuilder& builder, std::int64_t number) const {
  const std::string prefix = fmt::format("encoder.layers.{}.", number);
  const auto norm = [&](const char* name) { return NormSpec{prefix + name, NormKind::layer, spec_.eps}; };
  DecoderLayerSpec spatial{.hidden = spec_.hidden,
                           .attention_norm = norm("layer_norm1"),
                           .attention = tower_attention(spec_, prefix + "self_attn"),
                           .feed_forward_norm = norm("layer_norm2")};
  spatial.feed_forward = {.width = spec_.width,
                          .activation = spec_.activation,
                          .activated = {prefix + "mlp.fc1", true, inverse_root(2 * spec_.hidden)},
                          .output = {prefix + "mlp.fc2", true, spatial.attention.query.deviation}};
  Layer layer{.spatial = DecoderLayer(builder, spatial)};
  if (spec_.timed_frames == 0) return layer;
  Parameter* embedding = builder.replicated({prefix + "temporal_embedding",
                                             {1, spec_.timed_frames, spec_.hidden},
                                             {.deviation = inverse_root(spec_.hidden)}});
  layer.timing = Timing{embedding, declare_norm(builder, norm("temporal_layer_norm1"), spec_.hidden),
                        SelfAttention(builder, tower_attention(spec_, prefix + "temporal_attn"), spec_.hidden)};
  return layer;
}

Tensor ClipTower::embed(const Pass& pass, const Pixels* pixels, Range frames) const {
  const Tensor patches = tensor_from(cut_into_patches(spec_, pixels, frames), pass.options.device())
                             .to(pass.options.dtype())
                             .view({pass.batch.rows, -1});
  const Tensor class_row = at::cat(
      {ops::tracked(*class_token_).unsqueeze(0), at::zeros({spec_.rows_per_frame() - 1, spec_.hidden}, pass.options)});
  const Tensor x = Linear(*patches_)(pass, patches).view({frames.size(), -1, spec_.hidden});
  return ops::normalise(pass, first_norm_, x.add(class_row.add(ops::tracked(*positions_))).flatten(0, 1))
      .features.tensor;
}

Tensor ClipTower::attend_across_frames(const Pass& pass, const Timing& timing, const Tensor& x) const {
  const std::int64_t frames = x.size(0) / spec_.rows_per_frame();
  Tensor by_place = interleaved(x, frames);
  if (frames > 1) {
    by_place = by_place.view({-1, frames, spec_.hidden})
                   .add(ops::tracked(*timing.embedding).narrow(1, 0, frames))
                   .flatten(0, 1);
  }
  const ops::Normalised normalised = ops::normalise(pass, timing.norm, by_place);
  return interleaved(ops::add(pass, normalised.residual, timing.attention(pass, normalised.features)),
                     spec_.rows_per_frame());
}

Tower::Clip ClipTower::clip_with(const PlacedInput& input, std::int64_t feature) const {
  const std::int64_t per_frame = spec_.tokens_per_frame();
  const std::int64_t frames = spec_.timed_frames > 0 && input.modality == "video" ? spec_.video_frames : 1;
  const std::int64_t first = feature / per_frame / frames * frames;
  Clip clip{.input = &input, .frames = {first, first + frames}, .first_feature = first * per_frame};
  // Counted from each frame's end, so as to pass over a class token that is not kept.
  for (std::int64_t i = 0; i < frames * per_frame; ++i)
    clip.rows.push_back((i / per_frame + 1) * spec_.rows_per_frame() - per_frame + i % per_frame);
  return clip;
}

void ClipTower::encode(const Pass& outer, const Clip& clip, const Finish& finish) const {
  const std::int64_t frames = clip.frames.size();
  const Pass in_space = pass_over_runs(outer, std::vector<std::int64_t>(frames, spec_.rows_per_frame()));
  const Pass in_time = pass_over_runs(outer, std::vector<std::int64_t>(spec_.rows_per_frame(), frames));
  Tensor x = embed(in_space, clip.pixels(), clip.frames);
  for (const Layer& layer : layers_) {
    if (layer.timing) x = attend_across_frames(in_time, *layer.timing, x);
    x = layer.spatial.forward(in_space, {{hidden_name, x}}).at(hidden_name);
  }
  finish(in_space, {x});
}

}  // namespace keel
