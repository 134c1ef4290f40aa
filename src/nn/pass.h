#pragma once

#include <functional>
#include <map>

#include "base/numbers.h"
#include "comm/mesh.h"
#include "device/device.h"
#include "kernels/kernels.h"
#include "nn/micro_batch.h"

namespace keel {

enum class Purpose { train, evaluate, generate };

struct Pass;
struct HeadInput;

/// A method's end of a forward pass. In training it returns the scalar from which the backward pass starts: its terms
/// of the loss, times the pass's `loss.scale`.
using HeadFunction = std::function<Tensor(const Pass&, const HeadInput&)>;

/// A micro-batch's part in the loss of its global batch.
struct PassLoss {
  const HeadFunction* head = nullptr;
  int micro_batch = 0;
  double scale = 0;         ///< What one term counts for in the update's loss, times any fp16 loss scale.
  double sample_scale = 0;  ///< The same for an auxiliary loss of one sample.
  Tensor sum;               ///< An fp64 scalar, to which the head adds its terms.
  Tensor seed;              ///< The 1 that the engine gives as the gradient of the head's result.
};

/// One micro-batch's trip through the blocks. It lives until the backward pass ends, so operations may refer to
/// it from their backward closures.
struct Pass {
  const Device& device;
  const Kernels& kernels;
  const Mesh& mesh;
  MicroBatch batch;
  at::TensorOptions options;  ///< Of activations.
  Purpose purpose = Purpose::train;
  /// Set by the engine for each block: save no cheap result for the backward pass, but compute it again.
  bool rebuild_cheap_results = false;
  PassLoss loss;
  Tensor sums;  ///< fp64, for Statistics to add to. Undefined while the engine recomputes or generates.
  /// If the engine sets it for a backward pass, work that only adds to parameters' gradients may be left here for
  /// later. Such work reads no weights and does not communicate.
  std::vector<std::function<void()>>* deferred = nullptr;
  /// Tensors that several layers derive from the batch, by the object that derives them.
  mutable std::map<const void*, Tensor> derived;
  mutable std::vector<std::shared_ptr<const Pass>> parts;

  /// A pass over only that many rows, with this one's capacity and lifetime, for operations that treat each row alone.
  const Pass& with_rows(std::int64_t rows) const;

  /// [rows, width], holding as much memory as it would in a full micro-batch. Every update thus makes the same
  /// allocations, however long its samples are. `rows` must be proportional to the batch's.
  Tensor new_rows(std::int64_t rows, std::int64_t width, std::optional<at::ScalarType> dtype = std::nullopt) const;
  std::int64_t capacity_for(std::int64_t rows) const { return divide_up(rows * batch.capacity, batch.rows); }
  Tensor new_like(const Tensor& x) const { return new_rows(x.size(0), x.size(1), x.scalar_type()); }

  /// This rank's rows between layers: all, or its share under sequence parallelism.
  Range residual_rows() const {
    return mesh.layout().sequence ? share_of({0, batch.rows}, mesh.here().tensor, mesh.layout().tensor)
                                  : Range{0, batch.rows};
  }
};

/// A tensor that a backward pass needs: the tensor itself, or a way to compute it again.
using Saved = std::function<Tensor()>;

/// An operation's result, [rows, width]. If `rebuild` is set, consumers save that instead of the tensor.
struct Features {
  Features(Tensor values, Saved recipe = nullptr) : tensor(std::move(values)), rebuild(std::move(recipe)) {}

  Saved save() const {
    if (rebuild) return rebuild;
    return [kept = tensor] { return kept; };
  }

  Tensor tensor;
  Saved rebuild;
};

}  // namespace keel
