// A torch.nn.Module in a model's layers. keel holds the weights, and hands them to it for each pass.
#include <ATen/ops/full.h>

#include "nn/architecture/own_block.h"
#include "nn/box.h"
#include "nn/rank_builder.h"
#include "python/entries.h"

namespace keel::python {
namespace {

/// What keel/_blocks.py tells of one layer's module.
struct ModuleSpec {
  /// A name within the module, a shape, whether it is trained, and whether it is a buffer.
  using Weight = std::tuple<std::string, Shape, bool, bool>;

  std::string replaces;  // "mlp", "self_attn", "layer" or ""
  bool mixes_tokens = false;
  std::vector<Weight> weights;
  Function forward;
  Function initial;
};

double cost_of(const ModuleSpec& module) {
  double cost = 1;
  for (const auto& weight : module.weights) cost += static_cast<double>(elements_in(std::get<Shape>(weight)));
  return cost;
}

/// For each row, the number of its document; -1 for filler.
Tensor documents_of(const MicroBatch& batch) {
  const Tensor documents = at::full({batch.rows}, -1, batch.positions.options());
  for (std::int64_t number = 0; const Range& rows : batch.documents) rows_in(documents, rows).fill_(number++);
  return documents;
}

class ModuleBranch final : public Branch {
 public:
  ModuleBranch(ModelBuilder& builder, const ModuleSpec& module, const std::string& prefix)
      : forward_(module.forward), mixes_tokens_(module.mixes_tokens) {
    const Layout& layout = rank_builder(builder).layout();
    if (mixes_tokens_ && (layout.context > 1 || (layout.sequence && layout.tensor > 1))) {
      throw bad_input("it takes a `mask`, so it must see whole samples, which {} cuts up. Remove that setting.",
                      layout.context > 1 ? "parallel.context" : "parallel.sequence");
    }
    for (const auto& [name, shape, is_trained, is_buffer] : module.weights) {
      Stored stored{.name = prefix + name, .shape = shape, .is_fp32 = is_buffer};
      stored.initialiser.whole = [initial = module.initial, own = name](std::uint64_t seed) {
        return initial.call<Tensor>(own, seed);
      };
      builder.within({.is_unused = !is_trained}, [&] { weights_.push_back(builder.replicated(stored)); });
    }
  }

  static BranchTraits traits(const ModuleSpec& module, const std::string& prefix) {
    return {.name = prefix, .cost = cost_of(module)};
  }

  Tensor operator()(const Pass& pass, const Features& x) const override {
    if (mixes_tokens_ && pass.purpose == Purpose::generate)
      throw bad_input("it takes a `mask` but has no KV cache, so keel cannot generate with it. Use PyTorch for that.");
    std::vector<Tensor> weights;
    weights.reserve(weights_.size());
    for (Parameter* weight : weights_) weights.push_back(ops::tracked(*weight));
    const Tensor positions = rows_in(pass.batch.positions, pass.residual_rows());
    const auto documents = mixes_tokens_ ? std::optional(documents_of(pass.batch)) : std::nullopt;
    return forward_.call<Tensor>(weights, x.tensor, positions, documents, pass.purpose == Purpose::train);
  }

 private:
  Function forward_;
  bool mixes_tokens_;
  std::vector<Parameter*> weights_;
};

class ModuleLayer final : public Block {
 public:
  ModuleLayer(ModelBuilder& builder, const ModuleSpec& module, const std::string& prefix, std::int64_t hidden)
      : branch_(builder, module, prefix),
        traits_{.outputs = {{hidden_name, hidden}}, .cost = cost_of(module), .is_layer = true} {}

  BlockTraits traits() const override { return traits_; }
  Activations forward(const Pass& pass, const Activations& inputs) const override {
    return {{hidden_name, branch_(pass, inputs.at(hidden_name))}};
  }

 private:
  ModuleBranch branch_;
  BlockTraits traits_;
};

/// From "model.layers.3.mlp.down_proj": "model.layers.3.", or with `of_branch` "model.layers.3.mlp.".
std::string prefix_of(const BranchSpec& branch, std::int64_t layer, bool of_branch) {
  const std::string name = branch.traits.name + ".";
  const std::string number = fmt::format(".{}.", layer);
  const std::size_t end = name.find(number) + number.size();
  return name.substr(0, of_branch ? name.find('.', end) + 1 : end);
}

void refuse_if_experts(const BranchSpec& replaced) {
  if (std::ranges::count(replaced.traits.splits, Sharing::expert_parallel, &SplitDimension::sharing) > 0)
    throw bad_input("it would replace a layer's experts. Return None for that layer, or choose a dense model.");
}

void add_module(ModelBuilder& builder, const ModuleSpec& module, const std::string& name, std::int64_t layer,
                LayerSpec spec) {
  const std::string prefix = prefix_of(spec.branches.front(), layer, /*of_branch=*/false);
  if (module.replaces == "layer") {
    std::ranges::for_each(spec.branches, refuse_if_experts);
    return builder.add_block<ModuleLayer>(name, module, prefix, spec.hidden);
  }
  if (module.replaces.empty()) {
    spec.branches.push_back(branch_of<ModuleBranch>(std::nullopt, module, prefix + "block."));
  } else {
    BranchSpec& replaced = module.replaces == "mlp" ? spec.branches.back() : spec.branches.front();
    refuse_if_experts(replaced);
    // The norms around it stay.
    const BranchSpec own =
        branch_of<ModuleBranch>(std::nullopt, module, prefix_of(replaced, layer, /*of_branch=*/true));
    replaced.traits = own.traits;
    replaced.declare = own.declare;
  }
  builder.add_block<DecoderLayer>(name, spec);
}

}  // namespace

void add_block(Registry& registry, const std::string& name, const Function& describe) {
  const auto add_layer = [describe](ModelBuilder& builder, const HfConfig& config, const std::string& block,
                                    std::int64_t layer, const LayerSpec& usual) {
    const auto module = describe.with_gil([&](const py::object& function) -> std::optional<ModuleSpec> {
      const py::object told = function(config.to_text(), layer, usual.hidden);
      if (told.is_none()) return std::nullopt;
      return ModuleSpec{told.attr("replaces").cast<std::string>(), told.attr("mixes_tokens").cast<bool>(),
                        told.attr("weights").cast<std::vector<ModuleSpec::Weight>>(),
                        describe.made(told.attr("forward")).brief(), describe.made(told.attr("initial"))};
    });
    module ? add_module(builder, *module, block, layer, usual) : builder.add_block<DecoderLayer>(block, usual);
  };
  registry.add(name, BlockKind{add_layer});
}

}  // namespace keel::python
