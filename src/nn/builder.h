#pragma once

#include <functional>
#include <optional>
#include <string>
#include <typeinfo>
#include <unordered_set>
#include <utility>

#include "comm/layout.h"
#include "nn/block.h"

namespace keel {

struct Architecture;
struct Objective;

/// What a parameter is, before it is split over tensor ranks. `part` is the range of its last dimension that it
/// takes, if the stored tensor fuses several.
struct Stored {
  std::string name;
  Shape shape;
  Initialiser initialiser;
  std::optional<Range> part;
  bool is_fp32 = false;  ///< Whatever the training precision. Only ops::tracked() takes such a parameter.
};

/// This rank's share of one dimension, and how many neighbouring ranks hold the same.
struct Share {
  Range range;
  int copies = 1;
};

/// What holds for all the parameters of a part of a model.
struct Scope {
  std::string prefix;  ///< Of their names.
  /// Each tensor rank holds them whole and applies them to inputs of its own. The run's dropout rates do not apply.
  bool is_unsplit = false;
  /// They are only carried from the model's files to its export, and so are frozen.
  bool is_unused = false;
  /// Set if they are an expert's: whether this rank holds it. If not, declaring them gives null.
  std::optional<bool> holds_expert;
  /// Replaces the deviation of the initial weights of each projection that ends a branch.
  std::optional<double> residual_deviation;
};

/// A linear layer whose weight has been declared.
struct LinearLayer {
  std::string name;  ///< Without ".weight".
  AdaptedLayer stored;
  std::int64_t in = 0;
  std::int64_t out = 0;
  // This rank's share of one side. With neither it holds the whole, and applies it to its own terms.
  std::optional<Share> inputs;
  std::optional<Share> outputs;
  bool is_usual_target = true;  ///< It takes the run's format, and an adapter by default.
};

/// Collects a model's blocks and parameters for one rank.
class ModelBuilder {
 public:
  ModelBuilder(const Layout& layout, int rank, ModelConfig settings, const Architecture& architecture);

  /// Constructs a B from this builder and `arguments`. It uses the parameters that its constructor declares or shares.
  template <typename B, typename... Arguments>
  void add_block(std::string name, Arguments&&... arguments) {
    model_.blocks.push_back({.name = std::move(name), .type = typeid(B).name()});
    if (wants_block_ && !wants_block_(model_.blocks.back().name)) return;
    model_.blocks.back().block = std::make_unique<B>(*this, std::forward<Arguments>(arguments)...);
  }
  void move_last_block_to(std::int64_t place);
  /// Among those that it has declared so far.
  bool block_has_trained_parameters() const { return model_.blocks.back().is_trained(); }

  /// A parameter that is applied between layers. Every tensor rank holds it whole.
  Parameter* replicated(const Stored& stored);
  /// A parameter that every tensor rank holds whole and applies to its own heads.
  Parameter* per_head(const Stored& stored);
  /// A parameter of which this rank holds `share` of dimension `dim`. Declaring one name and box again shares it.
  Parameter* split(const Stored& stored, int dim, const Share& share);

  /// Gives `weight`, which is null for another rank's expert, the run's format. Declares an adapter if the run asks.
  std::optional<Adapter> linear(Parameter* weight, const LinearLayer& layer);

  /// Makes one parameter of that shape from `parts`, end to end, and returns it in their place. If they differ in more
  /// than their boxes, or one has been declared twice, it leaves them apart and returns null.
  Parameter* join(const std::vector<Parameter*>& parts, const Shape& shape);

  /// Runs `declare` in a scope inside the present one.
  void within(const Scope& scope, const std::function<void()>& declare);
  bool is_in_expert() const { return scope_.holds_expert.has_value(); }
  /// The experts that this rank holds, of that many.
  Range held_experts(std::int64_t count) const { return share_of({0, count}, here_.expert, layout_.expert); }

  /// Sums that the block adds to. All ranks declare the same ones, in the same order.
  Statistic statistic(StatisticSpec spec);
  /// A Buffer that every tensor rank holds whole. Like any parameter it stays as it is if the run freezes it, and
  /// always under LoRA, as an adapter could not hold it.
  const Parameter* buffer(Stored stored, const Statistic& statistic, BufferRule rule);
  /// State of which this rank holds `share` of the columns, or else all.
  const StreamState* stream_state(StreamStateSpec spec, const std::optional<Share>& share = std::nullopt);
  /// Likewise. A later block may be handed it, to read.
  const GenerationState* generation_state(GenerationStateSpec spec, const std::optional<Share>& share = std::nullopt);

  /// This rank's share of `count` units, each `width` wide. With fewer units than ranks, neighbours hold copies.
  Share share(std::int64_t count, std::int64_t width = 1) const;
  const ModelConfig& settings() const { return settings_; }
  /// Null for the cross-entropy alone.
  const std::shared_ptr<const Objective>& objective() const { return objective_; }
  const std::vector<std::int64_t>& trained_tokens() const { return trained_tokens_; }
  double residual_deviation(double configured) const { return scope_.residual_deviation.value_or(configured); }
  double dropout_rate(double configured) const;
  double attention_dropout_rate(double configured) const;

  /// The model whose blocks `add_blocks` adds to this builder. That may be called twice.
  Model build(const std::function<void()>& add_blocks, const BlockFilter& wants_block = nullptr);

 private:
  Parameter* declare(const Stored& stored, int dim, std::optional<Range> range, int copies, bool copies_add_up);
  bool freezes(const std::string& name) const;

  Layout layout_;
  Coordinates here_;
  ModelConfig settings_;
  LoraConfig lora_;
  std::shared_ptr<const WeightFormat> format_;
  std::vector<std::int64_t> trained_tokens_;
  std::shared_ptr<const Objective> objective_;
  std::string culprit_;
  BlockFilter wants_block_;
  Scope scope_;
  Model model_;
  std::multimap<std::string, std::pair<Box, Parameter*>> by_name_;
  std::set<std::string> shared_names_;             // of which a box has been declared twice
  std::unordered_set<const Parameter*> absorbed_;  // by the first part of a join
  bool shares_a_member_ = false;
};

}  // namespace keel
