// An entry of each kind. The one that plugin_options.fails names goes wrong, on the rank plugin_options.rank alone.
#include <ATen/ops/log_sigmoid.h>
#include <keel/layers.h>

#include <cstdlib>

namespace {

using namespace keel;

class Fault {
 public:
  explicit Fault(const Options& options) : where_(options.text("fails", "")) {
    const char* rank = std::getenv("RANK");
    if (options.text("rank", "r0") != fmt::format("r{}", rank != nullptr ? rank : "0")) where_.clear();
  }

  bool is_in(std::string_view place) const { return where_ == place; }

  /// Not in a rehearsal, so that it strikes while other ranks wait for this one.
  void strike_in(std::string_view place, const Tensor& tensor = {}) const {
    if (is_in(place) && !(tensor.defined() && tensor.is_meta())) throw std::runtime_error("planted fault");
  }

 private:
  std::string where_;
};

class PassingBlock final : public Block {
 public:
  PassingBlock(ModelBuilder& /*builder*/, std::int64_t width, Fault fault) : width_(width), fault_(std::move(fault)) {}

  BlockTraits traits() const override { return {.outputs = {{hidden_name, width_}}}; }
  Activations forward(const Pass& /*pass*/, const Activations& inputs) const override {
    fault_.strike_in("block", inputs.at(hidden_name));
    return inputs;
  }

 private:
  std::int64_t width_;
  Fault fault_;
};

/// SGD with momentum, in ATen's operations.
class HeavyBall final : public Optimizer {
 public:
  HeavyBall(double momentum, Fault fault) : momentum_(momentum), fault_(std::move(fault)) {}

  std::vector<std::string> state_names() const override { return {"velocity"}; }
  void update(const Kernels& kernels, const UpdateSettings& settings, bool /*is_matrix*/, const UpdateTensors& tensors,
              const std::vector<Tensor>& state) const override {
    fault_.strike_in("optimizer", tensors.master);
    tensors.gradient.copy_(state[0].mul_(momentum_).add_(tensors.gradient, settings.gradient_scale));
    kernels.sgd({.lr = settings.lr}, tensors, {});
  }

 private:
  double momentum_;
  Fault fault_;
};

void add_data_entries(Registry& registry, const Fault& fault) {
  const auto open = [fault](const DataRequest& request) {
    fault.strike_in("provider");
    return make_dataset(request, 12, [fault](std::int64_t index) {
      if (fault.is_in("labels") && index % 5 == 3) return next_token_sample({1});
      return next_token_sample({1, 2, fault.is_in("ids") && index == 5 ? 4000 : static_cast<TokenId>(index)});
    });
  };
  registry.add("counting", DatasetProvider{open});
  const auto repeat = [fault](std::vector<Sample>& batch, const BatchContext& context) {
    if (context.step == 2) fault.strike_in("transform");
    for (Sample& sample : batch) {
      std::vector<TokenId> tokens = sample.tokens;
      tokens.resize(context.seq_length, fault.is_in("agreement") ? 8 : fault.is_in("filling") ? 4000 : 7);
      sample = next_token_sample(tokens);
    }
  };
  registry.add("fill", BatchTransform{repeat});
}

}  // namespace

KEEL_PLUGIN(registry, options) {
  const Fault fault(options);
  fault.strike_in("registration");
  if (fault.is_in("name")) registry.add("llama", ModelFamily{});
  add_data_entries(registry, fault);

  const auto read = [fault, llama = registry.find<ModelFamily>("llama")->read](const HfConfig& config) {
    fault.strike_in("parser");
    Architecture model = llama(config);
    model.add_blocks = [=, add_llama = model.add_blocks, width = config.size("hidden_size")](ModelBuilder& builder) {
      add_llama(builder);
      builder.add_block<PassingBlock>("passing", width, fault);
      builder.move_last_block_to(2);
    };
    return model;
  };
  registry.add("passing_llama", ModelFamily{read});

  const auto loss = [fault, usual = registry.find<Loss>("cross_entropy")->of_tokens](const LogitChunk& chunk) {
    fault.strike_in("loss", chunk.logits);
    if (fault.is_in("item")) return usual(chunk).mul(chunk.logits.mean().item<double>());
    if (fault.is_in("nan")) return usual(chunk).neg().sqrt();
    if (fault.is_in("rare operations")) return usual(chunk).add(at::log_sigmoid(chunk.logits).var(1));
    return fault.is_in("shape") ? usual(chunk).sum() : usual(chunk);
  };
  registry.add("plain", Loss{loss});
  const auto metric = [fault](const LogitChunk& chunk) {
    if (fault.is_in("metric") && !chunk.logits.is_meta()) throw 42;  // NOLINT(bugprone-std-exception-baseclass)
    chunk.logits.zero_();
    return chunk.targets;
  };
  registry.add("target", Metric{metric});
  registry.add("heavy_ball", OptimizerKind{[fault](const OptimizerConfig& config) {
                 return std::make_unique<HeavyBall>(config.momentum, fault);
               }});
}
