// A family whose layers have three branches, one of them its own, and norms after two of them.
#include <keel/layers.h>

#include <cmath>

namespace {

using namespace keel;

constexpr std::int64_t group_width = 5;

/// Projects to groups of features, takes a softmax within each group, and projects back.
class GroupMixer final : public Branch {
 public:
  GroupMixer(ModelBuilder& builder, const std::string& name, std::int64_t groups, std::int64_t hidden)
      : GroupMixer(builder, name, groups * group_width, hidden, builder.share(groups, group_width)) {}

  static BranchTraits traits(const std::string& name, std::int64_t groups, std::int64_t hidden) {
    return {.name = name,
            .cost = 2 * static_cast<double>(groups * group_width * hidden),
            .splits = {{"mixing group", groups, Sharing::equal}}};
  }

  Tensor operator()(const Pass& pass, const Features& x) const override {
    const Tensor wide = up_(pass, ops::enter_split(pass, x));
    const Tensor scores = wide.view({wide.size(0), -1, group_width}).mul(ops::tracked(*sharpness_).unsqueeze(1));
    return down_(pass, scores.softmax(2).to(wide.scalar_type()).view_as(wide));
  }

 private:
  GroupMixer(ModelBuilder& builder, const std::string& name, std::int64_t width, std::int64_t hidden, Share share)
      : up_(split_outputs(builder, {name + ".up", true}, hidden, width, share)),
        down_(builder, {name + ".down", true}, width, hidden, share),
        sharpness_(builder.split({.name = name + ".sharpness", .shape = {width / group_width}, .is_fp32 = true}, 0,
                                 builder.share(width / group_width))) {}

  Linear up_;
  JoiningLinear down_;
  Parameter* sharpness_;
};

/// Four of them, two for each token, with a bias on every projection.
BranchSpec experts_of(const std::string& name, const NormSpec& norm, std::int64_t width, std::int64_t hidden) {
  const RouterSpec router{{name + ".gate", true}, 4, 2};
  FeedForwardSpec expert{width};
  expert.activated = {name + ".experts.{}.gate_proj", true};
  expert.multiplier = {name + ".experts.{}.up_proj", true};
  expert.output = {name + ".experts.{}.down_proj", true};
  return branch_of<MixtureOfExperts>(norm, router, expert, hidden);
}

LayerSpec read_layer(const HfConfig& config, std::int64_t number) {
  const std::string prefix = fmt::format("model.layers.{}.", number);
  const auto norm = [&](const char* name) { return NormSpec{prefix + name, NormKind::rms, 1e-6}; };
  const std::int64_t hidden = config.size("hidden_size");
  AttentionSpec attention{config.size("num_attention_heads"), config.size("num_key_value_heads"),
                          config.size("head_dim")};
  attention.scale = 1 / std::sqrt(static_cast<double>(attention.head_size));
  attention.rotary = std::make_shared<Rotary>(config, attention.head_size, config.size("max_position_embeddings"));
  attention.query.name = prefix + "self_attn.q_proj";
  attention.key.name = prefix + "self_attn.k_proj";
  attention.value.name = prefix + "self_attn.v_proj";
  attention.output.name = prefix + "self_attn.o_proj";
  FeedForwardSpec mlp{config.size("intermediate_size")};
  mlp.activated.name = prefix + "mlp.gate_proj";
  mlp.multiplier = LinearSpec{prefix + "mlp.up_proj"};
  mlp.output.name = prefix + "mlp.down_proj";

  const NormSpec before = norm("post_attention_layernorm");
  BranchSpec sandwiched =
      number == 1 ? experts_of(prefix + "mlp", before, mlp.width, hidden) : branch_of<FeedForward>(before, mlp, hidden);
  sandwiched.norm_after = norm("mlp_norm");
  BranchSpec mixer = branch_of<GroupMixer>(std::nullopt, prefix + "mixer", config.size("groups"), hidden);
  mixer.norm_after = norm("mixer.norm");
  mixer.scale = 0.25;
  return {hidden, {branch_of<SelfAttention>(norm("input_layernorm"), attention, hidden), sandwiched, mixer}};
}

Architecture read_sandwich(const HfConfig& config) {
  const Architecture model{.vocabulary = config.size("vocab_size"),
                           .layers = config.size("num_hidden_layers"),
                           .max_positions = config.size("max_position_embeddings")};
  std::vector<LayerSpec> layers(model.layers);
  for (std::int64_t i = 0; i < model.layers; ++i) layers[i] = read_layer(config, i);
  const Stored tokens{"model.embed_tokens.weight", {model.vocabulary, layers[0].hidden}};
  return as_decoder(model, {tokens}, layers, {"model.norm", NormKind::rms, 1e-6}, /*tied=*/false);
}

}  // namespace

KEEL_PLUGIN(registry, options) { registry.add("sandwich", ModelFamily{read_sandwich}); }
