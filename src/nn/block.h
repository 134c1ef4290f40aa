#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "nn/state/declared_state.h"

namespace keel {

/// What passes between blocks, by name. Each tensor is [residual rows, width].
using Activations = std::map<std::string, Tensor>;

/// What the engine needs to know of a block to place and schedule it.
struct BlockTraits {
  /// The widths of the tensors that it returns in training and evaluation. The last block declares none.
  std::map<std::string, std::int64_t> outputs;
  /// Multiply-adds for one token: fixed, and for each key that it attends to.
  double cost = 0;
  double cost_per_key = 0;
  std::int64_t window = 0;  ///< If above 0, the most keys that a token attends to.
  bool is_layer = false;    ///< It can be recomputed.
  bool backward_reads_weights = true;
  bool forward_writes_gradients = false;
};

/// A step of a model. Autograd works inside a block; the engine carries gradients between them.
class Block {
 public:
  virtual ~Block() = default;
  virtual BlockTraits traits() const = 0;
  /// The first block gets nothing. The last returns the scalar "loss" or, when generating, the last row's "logits".
  virtual Activations forward(const Pass& pass, const Activations& inputs) const = 0;
};

struct ModelBlock {
  std::string name;
  std::unique_ptr<Block> block;
  std::vector<Parameter*> parameters;  ///< Those that it uses. Another block may use some too.
  std::string type;                    ///< Of `block`, as it was added.
  std::vector<Buffer> buffers;
  std::vector<std::unique_ptr<StreamState>> stream_states;
  std::vector<std::unique_ptr<GenerationState>> generation_states;

  bool is_trained() const {
    return std::ranges::any_of(parameters, [](const Parameter* parameter) { return !parameter->spec.is_frozen; });
  }
};

/// A linear layer that has an adapter.
struct AdaptedLayer {
  std::string weight;       ///< The name of its own weight, which for a tied output layer is the embedding's.
  bool transposed = false;  ///< That is stored as [in, out].
};

/// Chooses by their names the blocks of a model that are built. An empty one takes all.
using BlockFilter = std::function<bool(const std::string&)>;

/// A list of blocks, as one rank sees it. It holds no weights until an engine fills its parameters.
struct Model {
  std::vector<std::unique_ptr<Parameter>> parameters;
  std::vector<ModelBlock> blocks;
  std::int64_t vocabulary = 0;
  // Of the whole model, with the experts that other ranks hold.
  std::map<std::string, Shape> shapes;
  std::set<std::string> frozen;
  std::map<std::string, std::string> tied_names;  ///< As in an Architecture.
  std::set<std::string> linear_layers;
  std::map<std::string, AdaptedLayer> adapted;
  Statistics statistics;
};

}  // namespace keel
