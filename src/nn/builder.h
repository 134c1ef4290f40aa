#pragma once

#include <functional>
#include <optional>
#include <string>
#include <typeinfo>
#include <utility>

#include "nn/block.h"
#include "nn/parameter.h"
#include "nn/state/declared_state.h"

namespace keel {

struct ModelConfig;

/// What a parameter is, before it is split over tensor ranks.
struct Stored {
  std::string name;
  Shape shape;
  Initialiser initialiser;
  bool is_fp32 = false;  ///< Whatever the precision, in exports too. No linear layer or norm takes it.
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

/// Through it a family adds its blocks, and they declare what they hold on this rank.
class ModelBuilder {
 public:
  virtual ~ModelBuilder() = default;

  /// Constructs a B from this builder and `arguments`. It uses the parameters that its constructor declares or shares.
  template <typename B, typename... Arguments>
  void add_block(std::string name, Arguments&&... arguments) {
    if (!begin_block(std::move(name), typeid(B).name())) return;
    end_block(std::make_unique<B>(*this, std::forward<Arguments>(arguments)...));
  }
  virtual void move_last_block_to(std::int64_t place) = 0;

  /// A parameter that is applied between layers. Every tensor rank holds it whole.
  virtual Parameter* replicated(const Stored& stored) = 0;
  /// A parameter that every tensor rank holds whole and applies to its own heads.
  virtual Parameter* per_head(const Stored& stored) = 0;
  /// A parameter of which this rank holds `share` of dimension `dim`. Declaring one name and box again shares it.
  virtual Parameter* split(const Stored& stored, int dim, const Share& share) = 0;

  /// Runs `declare` in a scope inside the present one.
  virtual void within(const Scope& scope, const std::function<void()>& declare) = 0;

  /// Sums that the block adds to. All ranks declare the same ones, in the same order.
  virtual Statistic statistic(StatisticSpec spec) = 0;
  /// An fp32 tensor of the model's files that never changes, and that transformers does not count as a parameter.
  virtual const Parameter* constant(Stored stored) = 0;
  /// A tensor of the model's files that follows a statistic, whole on every tensor rank. Like any parameter it stays as
  /// it is if the run freezes it, and always under LoRA, as an adapter could not hold it.
  virtual const Parameter* buffer(Stored stored, const Statistic& statistic, BufferRule rule) = 0;
  /// State of which this rank holds `share` of the columns, or else all.
  virtual const StreamState* stream_state(StreamStateSpec spec, const std::optional<Share>& share = std::nullopt) = 0;
  /// Likewise. A later block may be handed it, to read.
  virtual const GenerationState* generation_state(GenerationStateSpec spec,
                                                  const std::optional<Share>& share = std::nullopt) = 0;

  /// This rank's share of `count` units, each `width` wide. With fewer units than ranks, neighbours hold copies.
  virtual Share share(std::int64_t count, std::int64_t width = 1) const = 0;
  virtual const ModelConfig& settings() const = 0;
  virtual double dropout_rate(double configured) const = 0;
  virtual double attention_dropout_rate(double configured) const = 0;

 private:
  friend class RankBuilder;

  ModelBuilder() = default;
  /// Returns whether the block is to be constructed.
  virtual bool begin_block(std::string name, std::string type) = 0;
  virtual void end_block(std::unique_ptr<Block> block) = 0;
};

}  // namespace keel
