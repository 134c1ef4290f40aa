#include "checkpoint/adapters.h"

#include <ATen/ops/empty.h>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "model/lora.h"
#include "model/tensor_names.h"

namespace keel {
namespace {

constexpr int adapter_record_version = 1;

/// What transformers calls it once the model is loaded. Experts and routers keep the names that they have in files,
/// under which transformers 4 has them as linear layers.
std::string loaded_name(const std::string& name, const Architecture& architecture, bool is_adapted) {
  if (is_adapted && name.find(".block_sparse_moe.") != std::string::npos && architecture.media.empty()) return name;
  const std::string plain = plain_name(name);
  return architecture.media.empty() || plain.starts_with("lm_head.") ? plain : "model." + plain;
}

std::string module_of(const std::string& name) { return name.substr(0, name.rfind('.')); }

/// PEFT saves a module that is trained in full with all its parameters, and unties it.
TensorSources trained_in_full(const Model& model, const Architecture& architecture) {
  std::set<std::string> modules;
  for (const auto& [name, shape] : model.shapes) {
    if (!model.frozen.contains(name) && !is_adapter_factor(name)) modules.insert(module_of(name));
  }
  TensorSources tensors;
  for (const auto& [name, shape] : model.shapes) {
    if (!modules.contains(module_of(name))) continue;
    tensors[name] = name;
    if (architecture.tied_names.contains(name)) tensors[architecture.tied_names.at(name)] = name;
  }
  return tensors;
}

Json peft_config(const Architecture& architecture, const ModelConfig& settings) {
  const LoraConfig& lora = architecture.lora;
  const double alpha = lora_alpha(lora);
  const bool is_local = fs::exists(settings.path);
  return {
      {"peft_type", "LORA"},
      {"task_type", "CAUSAL_LM"},
      {"base_model_name_or_path", is_local ? fs::absolute(settings.path).lexically_normal().string() : settings.path},
      {"revision", is_local || settings.revision == "main" ? Json() : Json(settings.revision)},
      {"r", *lora.rank},
      {"lora_alpha", alpha == std::floor(alpha) && alpha < 1e15 ? Json(std::llround(alpha)) : Json(alpha)},
      {"lora_dropout", lora.dropout},
      {"use_rslora", lora.rank_stabilised},
      {"bias", "none"},
      {"fan_in_fan_out", false},
      {"inference_mode", true},
      {"modules_to_save", nullptr}};
}

/// The layers' last names, if those pick out no other layer, as users and servers expect; else their whole names.
Json peft_targets(const Model& model, const Architecture& architecture) {
  std::set<std::string> last_names;
  std::set<std::string> whole_names;
  for (const auto& [layer, stored] : model.adapted) {
    last_names.insert(last_name(layer));
    whole_names.insert(module_of(loaded_name(layer + ".weight", architecture, /*is_adapted=*/true)));
  }
  const bool are_ambiguous = std::ranges::any_of(model.shapes, [&](const auto& entry) {
    return last_names.contains(last_name(module_of(entry.first))) && !model.adapted.contains(module_of(entry.first));
  });
  return are_ambiguous ? whole_names : last_names;
}

/// The checkpoint's config.json describes the merged model, whose output layer is then no longer the embedding.
void untie(std::string& config_text) {
  Json config = parse_json_object(config_text, "config.json");
  config["tie_word_embeddings"] = false;
  if (config.contains("text_config")) config["text_config"]["tie_word_embeddings"] = false;
  config_text = config.dump(2) + "\n";
}

}  // namespace

void add_adapter_files(ModelFiles& files, const Architecture& architecture, const ModelConfig& settings) {
  const Model model = build_model(architecture, {}, 0, settings);
  Json config = peft_config(architecture, settings);
  config["target_modules"] = peft_targets(model, architecture);
  Json record{{"version", adapter_record_version}, {"scale", adapter_scale(architecture.lora)}};
  const std::string prefix = "base_model.model.";
  for (const auto& [layer, stored] : model.adapted) {
    record["layers"][layer] = {{"weight", stored.weight}, {"transposed", stored.transposed}};
    for (const std::string& factor : {layer + lora_a_suffix, layer + lora_b_suffix})
      record["peft_tensors"][prefix + loaded_name(factor, architecture, /*is_adapted=*/true)] = factor;
    if (stored.transposed) config["fan_in_fan_out"] = true;
    if (stored.weight != layer + ".weight") untie(files.at("config.json"));
  }
  std::set<std::string> saved_modules;
  for (const auto& [name, source] : trained_in_full(model, architecture)) {
    const std::string loaded = loaded_name(name, architecture, /*is_adapted=*/false);
    record["peft_tensors"][prefix + loaded] = source;
    saved_modules.insert(module_of(loaded));
  }
  if (!saved_modules.empty()) config["modules_to_save"] = saved_modules;
  files[peft_config_name] = config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
  files[adapter_record_name] = record.dump(2) + "\n";
}

Adapters::Adapters(const Checkpoint& checkpoint) {
  for (const auto& [name, shape] : checkpoint.shapes()) {
    if (!is_adapter_factor(name)) merged_[name] = name;
  }
  if (merged_.size() == checkpoint.shapes().size()) return;
  const Json record = read_json_object(checkpoint.folder() / model_files_name / adapter_record_name);
  if (record.value("version", Json()) != adapter_record_version) {
    throw bad_input("the adapters in {} are of a later format than version {}. Use a newer keel.",
                    checkpoint.folder().string(), adapter_record_version);
  }
  try {
    read_record(checkpoint, record);
  } catch (const std::exception&) {
    throw DamagedCheckpoint(checkpoint.folder(), fmt::format("{} does not match the manifest", adapter_record_name));
  }
}

void Adapters::read_record(const Checkpoint& checkpoint, const Json& record) {
  scale_ = record.at("scale");
  for_peft_ = record.at("peft_tensors");
  for (const auto& [layer, stored] : record.at("layers").items()) {
    merged_[layer + ".weight"] = merged_.at(stored.at("weight"));
    layers_[layer + ".weight"] = {layer, stored.at("transposed"), checkpoint.shapes().at(layer + lora_a_suffix).at(0)};
  }
}

std::vector<std::string> Adapters::factors_of(const std::string& name) const {
  if (!layers_.contains(name)) return {};
  return {layers_.at(name).name + lora_a_suffix, layers_.at(name).name + lora_b_suffix};
}

void Adapters::merge(const std::string& name, const Box& box, const Tensor& values,
                     const StoredTensors& factors) const {
  if (!layers_.contains(name)) return;
  const Layer& layer = layers_.at(name);
  const auto read = [&](const char* suffix, const Box& part) {
    Tensor factor = at::empty(shape_of(part), at::kFloat);
    factors.read(layer.name + suffix, part, factor);
    return factor;
  };
  const Tensor a = read(lora_a_suffix, {{0, layer.rank}, box[layer.transposed ? 0 : 1]});
  const Tensor b = read(lora_b_suffix, {box[layer.transposed ? 1 : 0], {0, layer.rank}});
  values.add_((layer.transposed ? a.t().mm(b.t()) : b.mm(a)).to(values.device()), scale_);
}

}  // namespace keel
