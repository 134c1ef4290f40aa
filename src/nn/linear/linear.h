#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "nn/builder.h"

// Linear layers. Each owns its weight, whose format says how it is held and multiplied, its bias and its adapter.
namespace keel {

class TokenRows;

struct LinearSpec {
  std::string name;  ///< Without ".weight" or ".bias".
  bool bias = false;
  double deviation = 0;     ///< Of the initial weights.
  bool transposed = false;  ///< The weight is stored as [in, out].
  /// A transposed tensor may fuse `parts` projections of one width, of which this is number `part`.
  int part = 0;
  int parts = 1;
};

/// How tensor ranks divide a linear layer.
enum class LinearSplit {
  none,    ///< Each holds it whole, and sees a term of its gradients.
  column,  ///< Each computes a share of the outputs.
  row,     ///< Each has a share of the inputs, and the results are summed. Such a layer ends a branch.
};

struct LinearShape {
  std::int64_t in = 0;
  std::int64_t out = 0;
  LinearSplit split = LinearSplit::none;
  Share share;  ///< This rank's, of the side that is split.
};

/// A handle, and cheap to copy.
class Linear {
 public:
  Linear() = default;
  Linear(ModelBuilder& builder, const LinearSpec& spec, const LinearShape& shape);
  /// The output layer of that name, over this rank's share of the vocabulary. `table` may be the embedding's too.
  Linear(ModelBuilder& builder, const std::string& name, const Stored& table);
  /// The bare product with a weight [out, in...] that is no linear layer's in the model's files.
  explicit Linear(Parameter& weight) : weight_(&weight) {}

  Tensor operator()(const Pass& pass, const Features& x) const;
  /// Completes this rank's result of a row-parallel layer: the sum over the ranks, and then the bias.
  Tensor join(const Pass& pass, Tensor own) const;

  Parameter& weight() const { return *weight_; }
  /// This rank's.
  std::int64_t inputs() const { return volume(weight_->spec.box) / outputs(); }
  std::int64_t outputs() const { return weight_->spec.box[is_transposed_ ? 1 : 0].size(); }
  /// If not, its backward pass needs no input.
  bool trains_a_matrix() const { return !weight_->spec.is_frozen || adapter_ || token_rows_; }
  bool has_dropout() const { return adapter_ && adapter_->dropout > 0; }

 private:
  friend class LinearWork;

  Parameter* weight_ = nullptr;
  Parameter* bias_ = nullptr;  // optional
  std::optional<Adapter> adapter_;
  std::shared_ptr<const TokenRows> token_rows_;  // optional
  bool is_transposed_ = false;
  bool is_row_parallel_ = false;
};

/// A column-parallel layer, of which this rank computes `share` of the outputs.
Linear split_outputs(ModelBuilder& builder, const LinearSpec& spec, std::int64_t in, std::int64_t out,
                     const Share& share);

/// A row-parallel layer, of which this rank holds `share` of the inputs.
class JoiningLinear : public Linear {
 public:
  JoiningLinear(ModelBuilder& builder, const LinearSpec& spec, std::int64_t in, std::int64_t out, const Share& share)
      : Linear(builder, spec, {in, out, LinearSplit::row, share}) {}
};

/// Column-parallel layers that always take the same input, as a query, a key and a value do.
class MergedLinear {
 public:
  struct Part {
    LinearSpec spec;
    std::int64_t out = 0;
    Share share;
  };

  MergedLinear(ModelBuilder& builder, std::int64_t in, const std::vector<Part>& parts);
  /// A result for each part.
  std::vector<Tensor> operator()(const Pass& pass, const Features& x) const;

 private:
  std::vector<Linear> parts_;
};

/// One projection of all the experts of a layer. LinearWork runs those that this rank holds.
class GroupedLinear {
 public:
  /// Rows that go through one expert, which is counted from the first that this rank holds.
  struct Run {
    std::int64_t expert = 0;
    Range rows;
  };

  /// In the spec's name, "{}" stands for the expert's number.
  GroupedLinear(ModelBuilder& builder, const LinearSpec& spec, const LinearShape& shape, std::int64_t experts);

  std::int64_t outputs() const { return held_.front().outputs(); }

 private:
  friend class LinearWork;

  std::vector<Linear> held_;
};

namespace ops {

using Projection = Linear;

/// Several layers' results for one input, whose gradients are summed inside the matrix products.
std::vector<Tensor> project(const Pass& pass, const Features& x, const std::vector<Linear>& layers);

}  // namespace ops
}  // namespace keel
