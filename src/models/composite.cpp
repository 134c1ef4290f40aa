#include "models/composite.h"

#include "models/families.h"
#include "nn/builder.h"
#include "nn/model.h"
#include "nn/vision/tensor_aliases.h"

namespace keel {
namespace {

std::string name_in_composite(const std::string& plain) {
  if (plain.starts_with("model.")) return "model.language_model" + plain.substr(plain.find('.'));
  return plain.starts_with("lm_head.") ? plain : "model." + plain;
}

}  // namespace

Architecture as_language_model(Architecture model) {
  const std::string prefix = "language_model.";
  for (const auto& [name, other] : std::exchange(model.tied_names, {}))
    model.tied_names[prefix + name] = prefix + other;
  model.loaded_name = name_in_composite;
  model.add_blocks = [prefix, add_blocks = model.add_blocks](ModelBuilder& builder) {
    builder.within({.prefix = prefix}, [&] { add_blocks(builder); });
  };
  return model;
}

Architecture with_nested_names(Architecture model) {
  model.loaded_name = name_in_composite;
  return model;
}

HfConfig nested_text_config(const HfConfig& config, const std::string& default_type, bool is_tied_by_default) {
  const HfConfig text =
      config.object("text_config").with_defaults(fmt::format(R"({{"model_type": "{}"}})", default_type));
  const bool is_tied = config.flag("tie_word_embeddings", is_tied_by_default && text.flag("tie_word_embeddings", true));
  return text.with(fmt::format(R"({{"tie_word_embeddings": {}}})", is_tied));
}

void add_text_only_composites(Registry& registry) {
  const auto add = [&](const char* model_type, const std::string& name, const char* text_type, bool is_tied,
                       const std::function<Architecture(const HfConfig&)>& read_text) {
    const auto text_config = [=](const HfConfig& config) { return nested_text_config(config, text_type, is_tied); };
    const auto read = [=](const HfConfig& config) {
      Architecture model = read_text(text_config(config));
      model.carried.insert(model.carried.end(), vision_modules.begin(), vision_modules.end());
      return model;
    };
    registry.add(model_type, ModelFamily{read, {name + "ForConditionalGeneration", name + "Model"}, text_config});
  };
  add("gemma3", "Gemma3", "gemma3_text", true, [](const HfConfig& text) {
    text.refuse_if_set("final_logit_softcapping", "transformers' whole Gemma 3 caps no logits. Set it to null.");
    return as_language_model(read_gemma3(text));
  });
  add("gemma4", "Gemma4", "gemma4_text", true,
      [](const HfConfig& text) { return with_nested_names(read_gemma4(text, "model.language_model.")); });
  add("mistral3", "Mistral3", "mistral", true,
      [&registry](const HfConfig& text) { return as_language_model(read_architecture(text, registry)); });
}

}  // namespace keel
