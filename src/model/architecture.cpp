#include "model/architecture.h"

#include <algorithm>
#include <span>

#include "base/text.h"
#include "kernels/foreign.h"
#include "model/builder.h"
#include "model/families/families.h"

namespace keel {
namespace {

/// Names its family in whatever it throws.
class ForeignBlock final : public Block {
 public:
  ForeignBlock(std::unique_ptr<Block> block, std::string culprit)
      : block_(std::move(block)), culprit_(std::move(culprit)) {}

  BlockTraits traits() const override { return block_->traits(); }
  Activations forward(const Pass& pass, const Activations& inputs) const override {
    return call_foreign_on_tensors(culprit_, [&] { return block_->forward(pass, inputs); });
  }

 private:
  std::unique_ptr<Block> block_;
  std::string culprit_;
};

void require_complete(const Architecture& model) {
  if (!model.add_blocks)
    throw bad_input("its Architecture has no add_blocks. Set it, or return as_decoder()'s result.");
  for (const auto& [member, size] : {std::pair{"vocabulary", model.vocabulary},
                                     {"layers", model.layers},
                                     {"heads", model.heads},
                                     {"kv_heads", model.kv_heads},
                                     {"feed_forward_width", model.feed_forward_width},
                                     {"max_positions", model.max_positions}}) {
    if (size < 1) throw bad_input("its Architecture has no `{}`. Set it.", member);
  }
}

bool splits_over(const Architecture& model, std::int64_t ranks) {
  return model.heads % ranks == 0 && (model.kv_heads % ranks == 0 || ranks % model.kv_heads == 0) &&
         ranks <= std::min(model.vocabulary, model.feed_forward_width);
}

}  // namespace

std::int64_t read_layer_count(const HfConfig& config, const char* field) {
  constexpr std::int64_t most = 10'000;
  const std::int64_t layers = config.size(field);
  if (layers > most) throw config.refuse(field, fmt::format("keel supports up to {} layers.", with_commas(most)));
  return layers;
}

void require_countable(const HfConfig& config, const Architecture& model, const char* hidden_field,
                       std::int64_t head_size) {
  const std::int64_t rows = model.layers * (4 * model.heads * head_size + 3 * model.feed_forward_width);
  if (rows + 2 * model.vocabulary + model.max_positions > (std::int64_t{1} << 56) / config.size(hidden_field))
    throw config.refuse(hidden_field, "with the other sizes, that makes over 2^56 parameters. Correct them.");
}

Architecture read_architecture(const HfConfig& config, const Registry& registry) {
  const std::string type = config.text("model_type");
  const auto* family = registry.find<ModelFamily>(type);
  if (family == nullptr) {
    const std::string classes = printable(join(config.texts("architectures"), ", "));
    throw config.refuse(
        "model_type",
        fmt::format("keel supports only {}. Correct it, add a plug-in for it, or choose another model{}.",
                    either(registry.names<ModelFamily>()), classes.empty() ? "" : " than this " + classes));
  }
  for (const std::string& name : config.texts("architectures")) {
    if (family->classes.empty() || std::ranges::count(family->classes, name) > 0) continue;
    throw config.refuse("architectures", fmt::format("keel trains only language models. Choose a {} checkpoint.",
                                                     family->classes.front()));
  }
  config.refuse_if_set("quantization_config",
                       "keel cannot train quantised weights. Use the model's unquantised release.");
  config.refuse_if_set("add_cross_attention", "keel has no cross-attention. Use a decoder-only model.");
  config.refuse_if_set("pruned_heads", "keel cannot train a model with pruned heads. Use the unpruned model.");
  config.refuse_if_set("per_layer_config", "keel's layers all have the same settings. Use a model whose do.");
  config.refuse_if_set("configuration_files", "keel reads only config.json. Put the right one of those in its place.");
  if (!config.flag("is_causal", true)) throw config.refuse("is_causal", "keel trains only causal models. Remove it.");
  const std::string culprit = registry.describe_foreign<ModelFamily>(type);
  Architecture architecture = call_foreign(culprit, [&] { return family->read(config); });
  call_foreign(culprit, [&] { require_complete(architecture); });
  if (!culprit.empty()) architecture.culprit = culprit;
  architecture.family = type;
  return architecture;
}

void check_layout(const Architecture& architecture, const RunFile& run, const Layout& layout) {
  if (!splits_over(architecture, layout.tensor)) {
    std::vector<std::string> usable;
    for (std::int64_t ranks = 1; ranks <= architecture.heads; ++ranks) {
      if (splits_over(architecture, ranks)) usable.push_back(std::to_string(ranks));
    }
    throw bad_input("{} is {}, but it must divide the model's {}, and divide or be a multiple of its {}. It can be {}.",
                    run.cite("parallel.tensor"), layout.tensor, counted(architecture.heads, "attention head"),
                    counted(architecture.kv_heads, "key/value head"), either(usable));
  }
  if (layout.expert > 1 && architecture.experts == 0)
    throw bad_input("{} is {}, but the model has no experts. Set it to 1.", run.cite("parallel.expert"), layout.expert);
  if (architecture.experts % layout.expert != 0) {
    throw bad_input("{} is {}, but it must divide the model's {}. It can be {}.", run.cite("parallel.expert"),
                    layout.expert, counted(architecture.experts, "expert"), list_divisors(architecture.experts));
  }
  if (layout.stages() > architecture.layers) {
    throw bad_input("{} {} x {} {} = {} stages, but the model has only {}. Make that product {} or less.",
                    run.cite("parallel.pipeline"), layout.pipeline, run.cite("parallel.interleave"), layout.interleave,
                    layout.stages(), counted(architecture.layers, "layer"), architecture.layers);
  }
}

Model build_model(const Architecture& architecture, const Layout& layout, int rank, const ModelConfig& settings) {
  ModelBuilder builder(layout, rank, settings, architecture);
  call_foreign(architecture.culprit, [&] { architecture.add_blocks(builder); });
  Model model = builder.finish();
  model.vocabulary = architecture.vocabulary;
  model.objective = architecture.objective;
  if (architecture.culprit.empty()) return model;
  // The last block runs the loss, which answers for itself.
  for (ModelBlock& entry : std::span(model.blocks).first(model.blocks.size() - (model.objective ? 1 : 0))) {
    // A block finds its memory by its own address.
    if (entry.block->traits().memory.empty())
      entry.block = std::make_unique<ForeignBlock>(std::move(entry.block), architecture.culprit);
  }
  return model;
}

std::int64_t count_trained(const Model& model) {
  std::int64_t total = count_parameters(model);
  for (const std::string& name : model.frozen) total -= volume(whole_box(model.shapes.at(name)));
  return total;
}

std::int64_t count_parameters(const Model& model) {
  std::int64_t total = 0;
  for (const auto& [name, shape] : model.shapes) total += volume(whole_box(shape));
  return total;
}

}  // namespace keel
