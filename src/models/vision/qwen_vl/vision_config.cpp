#include "models/vision/qwen_vl/vision_config.h"

#include <cmath>

#include "nn/attention/rotary_config.h"

namespace keel {
namespace {

constexpr double tower_eps = 1e-6;

std::int64_t size_up_to(const HfConfig& config, const char* field, std::int64_t most) {
  if (config.size(field) > most) throw config.refuse(field, "no tower is so large.");
  return config.size(field);
}

double read_tower_theta(const HfConfig& config) {
  const std::optional<HfConfig> rotary = rotary_object(config);
  if (rotary && rotary_kind(*rotary) != "axial" && rotary_kind(*rotary) != "default")
    throw rotary->refuse("rope_type", "a tower's must be axial.");
  const double theta = config.positive("rope_theta", 10000);
  return rotary ? rotary->positive("rope_theta", theta) : theta;
}

/// All but the MLPs' names.
QwenTowerSpec read_layers(const HfConfig& given, NormKind norm) {
  const HfConfig config =
      given.with_defaults(R"({"num_heads": 16, "in_channels": 3, "spatial_merge_size": 2, "temporal_patch_size": 2})");
  for (const char* field : {"in_channels", "in_chans"}) {
    if (config.size(field, 3) != 3) throw config.refuse(field, "keel reads only RGB.");
  }
  QwenTowerSpec tower{.patching = {size_up_to(config, "patch_size", 256), size_up_to(config, "temporal_patch_size", 16),
                                   size_up_to(config, "spatial_merge_size", 16)},
                      .hidden = size_up_to(config, "hidden_size", 1 << 16),
                      .deviation = config.positive("initializer_range", 0.02)};
  const char* heads_field = config.has("num_attention_heads") ? "num_attention_heads" : "num_heads";
  const std::int64_t heads = size_up_to(config, heads_field, 1 << 16);
  if (tower.hidden % (4 * heads) != 0)
    throw config.refuse(heads_field, fmt::format("four times that must divide hidden_size, {}.", tower.hidden));
  const std::int64_t head_size = tower.hidden / heads;
  const auto rotary = Rotary::axial(head_size, read_tower_theta(config));
  for (std::int64_t number = 0; number < size_up_to(config, "depth", 4096); ++number) {
    const std::string prefix = fmt::format("blocks.{}.", number);
    const LinearSpec output{prefix + "attn.proj", true, tower.deviation};
    AttentionSpec attention{.heads = heads,
                            .kv_heads = heads,
                            .head_size = head_size,
                            .scale = 1 / std::sqrt(static_cast<double>(head_size)),
                            .rotary = rotary,
                            .query = output,
                            .key = output,
                            .value = output,
                            .output = output,
                            .causal = false};
    fuse(prefix + "attn.qkv",
         {{&attention.query, tower.hidden}, {&attention.key, tower.hidden}, {&attention.value, tower.hidden}});
    tower.layers.push_back({.hidden = tower.hidden,
                            .attention_norm = {prefix + "norm1", norm, tower_eps},
                            .attention = attention,
                            .feed_forward_norm = {prefix + "norm2", norm, tower_eps},
                            .feed_forward = {.width = size_up_to(config, "intermediate_size", 1 << 20),
                                             .activation = config.activation("hidden_act", "")}});
  }
  return tower;
}

LinearSpec mlp_layer(const QwenTowerSpec& tower, std::size_t number, const char* name) {
  return {fmt::format("blocks.{}.mlp.{}", number, name), true, tower.deviation};
}

/// `names` are those of its norm and its two layers.
ProjectorSpec merger(const QwenTowerSpec& tower, std::string prefix, const std::array<const char*, 3>& names) {
  return {.prefix = std::move(prefix),
          .mlp = {.width = tower.patching.patches_per_token() * tower.hidden,
                  .activation = Activation::gelu,
                  .activated = {names[1], true, tower.deviation},
                  .output = {names[2], true, tower.deviation}},
          .norm = NormSpec{names[0], tower.layers[0].attention_norm.kind, tower_eps},
          .norm_width = tower.hidden};
}

MediaBlockSpec media_block_of(const HfConfig& config, const QwenTowerSpec& tower, const std::string& prefix,
                              std::int64_t hidden) {
  if (config.size("out_hidden_size", 3584) != hidden)
    throw config.refuse("out_hidden_size",
                        fmt::format("the language model's hidden_size is {}. Make them agree.", hidden));
  return {.modalities = {"image", "video"},
          .tower_prefix = prefix,
          .declare_tower = [tower](ModelBuilder& builder) { return std::make_unique<const QwenTower>(builder, tower); },
          .hidden = hidden,
          .takes_grids = true};
}

}  // namespace

std::string deepstack_name(std::int64_t layer) { return fmt::format("deepstack {}", layer); }

QwenVision read_qwen2_5_vision(const HfConfig& given, const std::string& prefix, std::int64_t hidden) {
  const HfConfig config = given.with_defaults(R"({"depth": 32, "hidden_size": 3584, "hidden_act": "silu",
      "intermediate_size": 3420, "patch_size": 14, "fullatt_block_indexes": [7, 15, 23, 31]})");
  QwenTowerSpec tower = read_layers(config, NormKind::rms);
  tower.window = config.size("window_size", 112) / tower.patching.token_side();
  if (tower.window == 0)
    throw config.refuse("window_size", fmt::format("a token has a side of {} pixels.", tower.patching.token_side()));
  const std::vector<std::int64_t> seeing_all = config.ids("fullatt_block_indexes");
  for (std::size_t number = 0; number < tower.layers.size(); ++number) {
    FeedForwardSpec& mlp = tower.layers[number].feed_forward;
    mlp.activated = mlp_layer(tower, number, "gate_proj");
    mlp.multiplier = mlp_layer(tower, number, "up_proj");
    mlp.output = mlp_layer(tower, number, "down_proj");
    tower.sees_all.push_back(std::ranges::count(seeing_all, static_cast<std::int64_t>(number)) > 0);
  }
  QwenVision vision{QwenVersion::two_and_a_half, tower, config.integer("tokens_per_second", 0, 4),
                    media_block_of(config, tower, prefix, hidden)};
  vision.block.projectors = {merger(tower, prefix + "merger.", {"ln_q", "mlp.0", "mlp.2"})};
  return vision;
}

QwenVision read_qwen3_vision(const HfConfig& given, const std::string& prefix, std::int64_t hidden,
                             const std::vector<std::int64_t>& taps) {
  const HfConfig config = given.with_defaults(R"({"depth": 27, "hidden_size": 1152, "hidden_act": "gelu_pytorch_tanh",
      "intermediate_size": 4304, "patch_size": 16, "num_position_embeddings": 2304})");
  QwenTowerSpec tower = read_layers(config, NormKind::layer);
  tower.has_patch_bias = true;
  const std::int64_t positions = size_up_to(config, "num_position_embeddings", 1 << 20);
  tower.position_side = std::llround(std::sqrt(positions));
  if (tower.position_side * tower.position_side != positions)
    throw config.refuse("num_position_embeddings", "it must be a square number.");
  if (std::ranges::adjacent_find(taps, std::greater_equal{}) != taps.end() ||
      (!taps.empty() && (taps.front() < 0 || taps.back() >= std::ssize(tower.layers))))
    throw config.refuse("deepstack_visual_indexes", "it must list layers of the tower, in ascending order.");
  tower.taps = taps;
  for (std::size_t number = 0; number < tower.layers.size(); ++number) {
    tower.layers[number].feed_forward.activated = mlp_layer(tower, number, "linear_fc1");
    tower.layers[number].feed_forward.output = mlp_layer(tower, number, "linear_fc2");
  }
  QwenVision vision{.tower = tower, .block = media_block_of(config, tower, prefix, hidden)};
  constexpr std::array names{"norm", "linear_fc1", "linear_fc2"};
  for (std::int64_t i = 0; i < std::ssize(taps); ++i) {
    ProjectorSpec& deep = vision.block.projectors.emplace_back(
        merger(tower, fmt::format("{}deepstack_merger_list.{}.", prefix, i), names));
    deep.norm_width = deep.mlp.width;
    deep.output = deepstack_name(i);
  }
  vision.block.projectors.push_back(merger(tower, prefix + "merger.", names));
  return vision;
}

}  // namespace keel
