#pragma once

#include <functional>

#include "kernels/expert_kernels.h"
#include "nn/linear/grouped_linear.h"
#include "nn/pass.h"

namespace keel {

/// Rows that are sorted by expert. Either the host knows their runs, or the ends of their groups stay on the device.
struct ExpertRows {
  std::vector<GroupedLinear::Run> runs;
  Groups groups;

  bool stay_on_device() const { return groups.ends.defined(); }
};

/// Whether the layer can take rows whose ends stay on the device.
bool groups_on_device(const Pass& pass, const GroupedLinear& layer);

/// A GroupedLinear's arithmetic. A result is written to `place`, or is a new tensor if the ends stay on the device.
/// Each operand is then the start of a tensor of `capacity` rows, and so is the result.
class GroupedWork {
 public:
  GroupedWork(const Pass& pass, const GroupedLinear& layer, const ExpertRows& rows, std::int64_t capacity)
      : pass_(pass), layer_(layer), rows_(rows), capacity_(capacity) {}

  /// `pieces` is LinearWork's.
  Tensor forward(const Tensor& x, const Tensor& place, int pieces = 1) const;
  /// The first half of the backward pass, after which x's gradient can travel. `place` has room for it. Only adapters
  /// ask for `x`, which may be put there too, and they get their gradients here.
  Tensor input_gradient(const Saved& x, const Tensor& out_gradient, const Tensor& place) const;
  /// The second half adds to the gradients of the weights and biases. It asks for `x` if a weight is trained.
  void add_gradients(const Saved& x, const Tensor& out_gradient) const;

 private:
  /// With the unused rows, so that no allocation depends on the routing.
  Tensor whole(const Tensor& x) const { return x.as_strided({capacity_, x.size(1)}, {x.size(1), 1}); }
  Tensor multiply(const Tensor& x, const Tensor& matrices) const;

  const Pass& pass_;
  const GroupedLinear& layer_;
  const ExpertRows& rows_;
  std::int64_t capacity_;
};

}  // namespace keel
