#pragma once

#include "kernels/kernels.h"

// `routes` is [rows, 2 * top] fp32: the experts that each token chose, and then their weights, so that both travel as
// one tensor. A row with no token has the experts -1 and the weights 0.
namespace keel {

struct RouteTensors {
  Tensor logits;         ///< [rows, experts] fp32
  Tensor sample_of_row;  ///< [rows] int64. A row whose sample is `samples` has no token.
  std::int64_t samples = 0;
  bool normalises = true;  ///< A token's weights add up to 1.
  Tensor probabilities;    ///< Like the logits, written
  Tensor routes;           ///< Written
  Tensor counts;           ///< [over `samples`, experts] fp32, to which each choice adds 1; optional
};

/// [rows, top] int64, with expert 0 in a row with no token.
inline Tensor chosen_experts(const Tensor& routes) {
  return routes.narrow(1, 0, routes.size(1) / 2).clamp_min(0).to(at::kLong);
}
/// Fills `routes` and adds to `counts`, from `choices` (int64) and `weights`, each [rows, top].
void write_routes(const RouteTensors& tensors, const Tensor& choices, const Tensor& weights);

struct RouteGradients {
  Tensor weights;  ///< [rows, top] fp32
  Tensor slope;    ///< [rows, experts] fp32. Times `slope_scale`, it is the gradient of the probabilities.
  double slope_scale = 0;
  Tensor logits;  ///< [rows, experts] in the training precision, written; 0 in a row with no token
};

/// `count` runs of `span` experts, from expert `first` on: single experts, or those of each rank.
struct Buckets {
  std::int64_t first = 0;
  std::int64_t span = 1;
  std::int64_t count = 0;
};

/// Tokens sorted by bucket, and then by row. A token has one copy in each bucket of which it chose any experts.
struct Permutation {
  /// With room for any routing of that many rows. `options` give the device.
  Permutation(std::int64_t rows, std::int64_t top, std::int64_t buckets, const at::TensorOptions& options);

  Tensor places;   ///< [rows, top] int64: the copy that each choice made, or -1
  Tensor sources;  ///< [copies] int64: the row of each, and -1 after the last
  Tensor weights;  ///< [copies] fp32: that choice's, and 0 after the last
  Tensor counts;   ///< [buckets] int64
  Tensor ends;     ///< [buckets] int32: their running sums
};

/// Rows that lie in one run for each expert.
struct Groups {
  Tensor ends;            ///< [experts] int32, on the device
  std::int64_t rows = 0;  ///< No less than the last of those.
};

/// The operations of a mixture of experts, under the rules of Kernels. This class is their portable version, and a
/// back end overrides those that it does better. No size of a workspace depends on the routing.
class ExpertKernels {
 public:
  virtual ~ExpertKernels() = default;

  /// Softmax and top-k. A NaN gives weights that are NaN, and still `top` different experts.
  virtual void route(const RouteTensors& tensors) const;
  /// Of the auxiliary loss: writes each row's term to `losses` [rows], and that term's derivative by the row's
  /// probabilities to `slope`. The row of `counts` for no token is zeros.
  virtual void balance(const RouteTensors& routed, const Tensor& slope, const Tensor& losses) const;
  virtual void route_backward(const Tensor& logits, const Tensor& routes, bool normalises,
                              const RouteGradients& gradients) const;

  /// Sorts the first `rows` of `routes`. The others may hold anything.
  virtual void sort_tokens(const Tensor& routes, std::int64_t rows, const Buckets& buckets,
                           const Permutation& sorted) const;
  /// out[i] = x[sources[i]], or zeros for -1.
  virtual void permute(const Tensor& x, const Tensor& sources, const Tensor& out) const;
  /// Each row of `out` gets the sum of its copies in `x`, which holds those from `first` on. `out` may have fewer rows
  /// than were sorted, if the rest have no copies.
  virtual void combine(const Tensor& x, const Permutation& sorted, std::int64_t first, const Tensor& out,
                       bool accumulate) const;

  /// out [rows, width] = activation(gate) * up * weights [rows] (fp32), where `gate_up` is [rows, 2 * width].
  virtual void activate(Activation activation, const Tensor& gate_up, const Tensor& weights, const Tensor& out) const;
  /// Replaces `gate_up` by its gradient and `out_gradient` by what activate() gave, and writes the weights' gradients.
  virtual void activate_backward(Activation activation, const Tensor& gate_up, const Tensor& weights,
                                 const Tensor& out_gradient, const Tensor& weight_gradients) const;

  /// Whether products with these weights [experts, out, in] are best done by the next two, in as few calls as can be.
  /// If not, the portable version of grouped_product() waits for the device.
  virtual bool groups_on_device(const Tensor& /*weights*/) const { return false; }
  /// Either each group of a [rows, k] times its matrix of b [experts, k, n], which gives [rows, n]; or the groups of
  /// a [m, rows] times those of b [rows, n], which gives [experts, m, n]. The result is new, as ATen's kernel writes to
  /// no given tensor. Its rows past the last group, and an empty group's matrix, may hold anything.
  virtual Tensor grouped_product(const Tensor& a, const Tensor& b, const Groups& groups) const;
  /// sums [experts, m, n] (fp32) += terms, for each group that has rows.
  virtual void add_groups(const Tensor& terms, const Groups& groups, const Tensor& sums) const;
};

}  // namespace keel
