#include "models/vision/qwen_vl/qwen_vl.h"

#include "models/composite.h"
#include "models/families.h"
#include "models/qwen_parts.h"
#include "models/vision/qwen_vl/processor.h"

namespace keel {
namespace {

/// One of the first `deep` layers, after each of which the tower's features of another depth are added.
class DeepStackLayer final : public Block {
 public:
  DeepStackLayer(ModelBuilder& builder, const LayerSpec& spec, std::int64_t number, std::int64_t deep)
      : layer_(builder, spec), number_(number), deep_(deep) {}

  BlockTraits traits() const override {
    BlockTraits traits = layer_.traits();
    for (std::int64_t later = number_ + 1; later < deep_; ++later)
      traits.outputs[deepstack_name(later)] = traits.outputs.at(hidden_name);
    return traits;
  }

  Activations forward(const Pass& pass, const Activations& inputs) const override {
    Activations outputs = inputs;
    const Tensor features = outputs.extract(deepstack_name(number_)).mapped();
    outputs[hidden_name] = ops::add(pass, layer_.forward(pass, inputs).at(hidden_name), features);
    return outputs;
  }

 private:
  DecoderLayer layer_;
  std::int64_t number_;
  std::int64_t deep_;
};

Architecture with_tower(Architecture model, const HfConfig& config, const QwenVision& vision) {
  model = with_nested_names(std::move(model));
  model.side_inputs = declare_qwen_inputs(config, vision, model.vocabulary);
  add_media_block(model, vision.block);
  return model;
}

/// Releases have the language model's fields beside `vision_config`. It is tied if either place says so.
HfConfig qwen2_5_text_config(const HfConfig& config) {
  const HfConfig text = config.has("text_config") ? config.object("text_config") : config;
  return text.with_defaults(R"({"rope_theta": 1000000, "rms_norm_eps": 1e-5, "max_window_layers": 80})")
      .with(fmt::format(R"({{"tie_word_embeddings": {}}})",
                        config.flag("tie_word_embeddings", false) || text.flag("tie_word_embeddings", false)));
}

Architecture read_qwen2_5_vl(const HfConfig& config) {
  const HfConfig text = qwen2_5_text_config(config);
  Architecture model =
      qwen2_decoder(text, {.max_positions = 32768, .kv_heads = 8, .rotary = {.sections = {16, 24, 24}}});
  model.other_prefixes = {"model.language_model."};
  return with_tower(model, config,
                    read_qwen2_5_vision(config.object("vision_config"), "visual.", text.size("hidden_size")));
}

HfConfig qwen3_text_config(const HfConfig& config) {
  return nested_text_config(config, config.text("model_type") + "_text", /*is_tied_by_default=*/false);
}

Architecture read_qwen3_vl(const HfConfig& config) {
  const bool has_experts = config.text("model_type") == "qwen3_vl_moe";
  const HfConfig text = qwen3_text_config(config).with_defaults(R"({"rope_theta": 500000, "norm_topk_prob": true})");
  if (!text.flag("norm_topk_prob", true))
    throw text.refuse("norm_topk_prob", "this family's routing weights always add up to 1. Remove it.");
  const LlamaParts parts(text, {.max_positions = 128000,
                                .kv_heads = has_experts ? 16 : 32,
                                .head_size = has_experts ? std::nullopt : std::optional<std::int64_t>(128),
                                .prefix = "model.language_model.",
                                .rotary = {.sections = {24, 20, 20}, .interleaves_sections = true}});
  const HfConfig tower = config.object("vision_config").with_defaults(R"({"deepstack_visual_indexes": [8, 16, 24]})");
  const std::vector<std::int64_t> taps = tower.ids("deepstack_visual_indexes");
  if (std::ssize(taps) > parts.layers())
    throw tower.refuse("deepstack_visual_indexes", "the language model has fewer layers than that. Shorten it.");
  std::vector<LayerSpec> layers(parts.layers());
  const auto experts = has_experts ? std::optional(QwenExperts(text, parts, /*default_top=*/4)) : std::nullopt;
  for (std::int64_t number = 0; number < parts.layers(); ++number) {
    DecoderLayerSpec layer = qwen3_layer(text, parts, number);
    if (experts) experts->add_to(layer, number);
    layers[number] = as_branches(layer);
  }
  Architecture model = parts.decoder_of_blocks([layers, deep = std::ssize(taps)](ModelBuilder& builder) {
    for (std::int64_t number = 0; number < std::ssize(layers); ++number) {
      const std::string name = fmt::format("layer {}", number);
      number < deep ? builder.add_block<DeepStackLayer>(name, layers[number], number, deep)
                    : builder.add_block<DecoderLayer>(name, layers[number]);
    }
  });
  for (const LayerSpec& layer : layers) {
    for (const BranchSpec& branch : layer.branches) add_splits(model, branch.traits);
  }
  if (has_experts) model.expert_storage = ExpertStorage::transposed;
  return with_tower(model, config, read_qwen3_vision(tower, "model.visual.", parts.hidden(), taps));
}

template <PrefixedReader* read_text>
Architecture read_whole_qwen3_5(const HfConfig& config) {
  const HfConfig text = qwen3_text_config(config);
  const HfConfig tower = config.object("vision_config");
  tower.refuse_if_set("deepstack_visual_indexes", "Qwen3.5 has no DeepStack. Make it [].");
  return with_tower(read_text(text, "model.language_model."), config,
                    read_qwen3_vision(tower, "model.visual.", text.size("hidden_size"), {}));
}

}  // namespace

void add_qwen_vl_families(Registry& registry) {
  const auto add = [&](const char* model_type, const std::string& name, auto read, auto text_config) {
    registry.add(model_type, ModelFamily{.read = read,
                                         .classes = {name + "ForConditionalGeneration", name + "Model"},
                                         .text_config = text_config,
                                         .outer_fields = {"vision_", "image_", "video_"}});
  };
  add("qwen2_5_vl", "Qwen2_5_VL", read_qwen2_5_vl, qwen2_5_text_config);
  add("qwen3_vl", "Qwen3VL", read_qwen3_vl, qwen3_text_config);
  add("qwen3_vl_moe", "Qwen3VLMoe", read_qwen3_vl, qwen3_text_config);
  add("qwen3_5", "Qwen3_5", read_whole_qwen3_5<read_qwen3_5>, qwen3_text_config);
  add("qwen3_5_moe", "Qwen3_5Moe", read_whole_qwen3_5<read_qwen3_5_moe>, qwen3_text_config);
}

}  // namespace keel
