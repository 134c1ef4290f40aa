#include "checkpoint/weights/folder_adapter.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "checkpoint/formats/torch_file.h"
#include "checkpoint/weights/weight_files.h"
#include "nn/architecture/config_json.h"
#include "nn/architecture/hf_config.h"
#include "nn/tuning/lora.h"
#include "nn/tuning/tensor_names.h"

namespace keel {
namespace {

constexpr const char* adapter_remedy =
    "Merge it into the model with PEFT's merge_and_unload(), or move the adapter's files away to leave it out.";

double plain_lora_scale(const HfConfig& config) {
  const std::string reason =
      fmt::format("keel applies only plain LoRA from beside a model's weights. {}", adapter_remedy);
  if (config.text("peft_type") != "LORA") throw config.refuse("peft_type", reason);
  if (config.text("bias", "none") != "none") throw config.refuse("bias", reason);
  for (const char* field :
       {"use_dora", "use_qalora", "use_bdlora", "lora_bias", "rank_pattern", "alpha_pattern", "layer_replication",
        "modules_to_save", "trainable_token_indices", "target_parameters", "alora_invocation_tokens", "arrow_config"})
    config.refuse_if_set(field, reason);
  // PiSSA and its like change the base's weights as they load.
  const Json start = json_of(config).value("init_lora_weights", Json());
  if (start.is_string() && start != "gaussian" && start != "eva" && start != "orthogonal")
    throw config.refuse("init_lora_weights", reason);
  return adapter_scale({.rank = config.size("r", 8),
                        .alpha = config.number("lora_alpha", 8),
                        .rank_stabilised = config.flag("use_rslora", false)});
}

std::map<std::string, StoredBox> read_adapter_tensors(const fs::path& folder) {
  const bool is_pickle = !fs::exists(folder / "adapter_model.safetensors");
  const auto file =
      std::make_shared<const fs::path>(folder / (is_pickle ? "adapter_model.bin" : "adapter_model.safetensors"));
  if (!fs::exists(*file)) {
    throw bad_input("{} has {} but no adapter_model.safetensors. Add that, or move the first away.", folder.string(),
                    peft_config_name);
  }
  std::map<std::string, StoredBox> tensors;
  const auto add = [&](const SafetensorsEntry& entry, const Shape& strides) {
    const auto dtype = dtype_from_safetensors(entry.dtype);
    if (!dtype || entry.shape.size() != 2 ||
        !(entry.name.ends_with(lora_a_suffix) || entry.name.ends_with(lora_b_suffix)))
      throw bad_input("{} holds `{}`, which is no LoRA factor. {}", file->string(), printable(entry.name, 200),
                      adapter_remedy);
    tensors[entry.name] = {file, entry.offset, *dtype, whole_box(entry.shape), strides};
  };
  if (is_pickle) {
    for (const auto& [entry, strides] : read_torch_file(*file)) add(entry, strides);
  } else {
    for (const SafetensorsEntry& entry : read_safetensors_header(*file)) add(entry, {});
  }
  return tensors;
}

}  // namespace

FolderAdapter::FolderAdapter(const fs::path& folder) : folder_(folder) {
  if (!fs::exists(folder / peft_config_name)) return;
  const HfConfig config = HfConfig::read(folder / peft_config_name);
  scale_ = plain_lora_scale(config);
  for (const auto& [name, stored] : read_adapter_tensors(folder)) {
    std::string layer = name.substr(0, name.rfind(".lora_"));
    if (layer.starts_with(peft_prefix)) layer.erase(0, peft_prefix.size());
    Factors& factors = factors_[plain_name(layer + ".weight")];
    (name.ends_with(lora_a_suffix) ? factors.a : factors.b) = stored;
  }
  const std::int64_t rank = config.size("r", 8);
  for (const auto& [name, factors] : factors_) {
    if (factors.a.file && factors.b.file && factors.a.box[0].size() == rank && factors.b.box[1].size() == rank)
      continue;
    throw config.refuse("r", fmt::format("`{}` has no two factors of that rank. Use the config that belongs to them.",
                                         printable(name, 200)));
  }
}

bool FolderAdapter::adapts(const std::string& name) const { return factors_.contains(plain_name(name)); }

SourceTensor FolderAdapter::applied_to(const std::string& name, SourceTensor weight) const {
  if (!adapts(name)) return weight;
  const Factors& factors = factors_.at(plain_name(name));
  // PEFT goes by the layer's class, not by fan_in_fan_out, and only GPT-2's layers store [in, out].
  const bool transposed = name.find("transformer.h.") != std::string::npos;
  Shape product{factors.b.box[0].size(), factors.a.box[1].size()};
  if (transposed) std::ranges::reverse(product);
  if (product != weight.shape) {
    throw bad_input("the adapter in {} has the shape {} for `{}`, which is {}. It is another model's: move it away.",
                    folder_.string(), describe(product), name, describe(weight.shape));
  }
  return {product, [weight, factors, transposed, scale = scale_](const Box& box, const at::Tensor& into) {
            weight.read(box, into);
            add_low_rank(as_source(factors.a), as_source(factors.b), scale, transposed, box, into);
          }};
}

void FolderAdapter::require_only(const std::vector<std::string>& linear_weights) const {
  std::set<std::string> known;
  for (const std::string& name : linear_weights) known.insert(plain_name(name));
  for (const auto& [name, factors] : factors_) {
    if (known.contains(name)) continue;
    throw bad_input("the adapter in {} is also for `{}`, which is no linear layer of its own in this model. {}",
                    folder_.string(), printable(name, 200), adapter_remedy);
  }
}

std::string FolderAdapter::sample() const {
  std::string bytes = factors_.empty() ? "" : fmt::format("{}", scale_);
  for (const auto& [name, factors] : factors_) bytes += sample_of(factors.a) + sample_of(factors.b);
  return bytes;
}

}  // namespace keel
