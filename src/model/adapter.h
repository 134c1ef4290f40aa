#pragma once

#include "model/parameter.h"
#include "model/pass.h"

namespace keel {

/// An adapter's work on one set of rows. Its tensors have the memory of `capacity` rows, however many are used.
class AdapterWork {
 public:
  /// `dropout_keys` has a key for each row. If it is undefined, nothing is dropped.
  AdapterWork(const Pass& pass, const Adapter& adapter, std::int64_t capacity, Tensor dropout_keys = {});

  /// Adds the adapter's term for x [rows, in] to out [rows, out]. Returns what pass_back() can be given.
  Tensor apply(const Tensor& x, const Tensor& out) const;
  /// Adds to the adapter's gradients, and to the optional `x_gradient`. Without `narrowed` it computes that again.
  void pass_back(const Tensor& x, const Tensor& out_gradient, const Tensor& x_gradient, Tensor narrowed = {}) const;
  /// Only the first of those two jobs, or only the second.
  void add_gradients(const Tensor& x, const Tensor& out_gradient) const { pass_back(x, out_gradient, {}); }
  void add_input_gradient(const Tensor& out_gradient, const Tensor& x_gradient) const;

 private:
  Tensor new_rows(std::int64_t rows, std::int64_t width) const;
  Tensor dropped(const Tensor& x) const;
  /// scale * x * matrix, [rows, rank]
  Tensor narrow(const Tensor& x, const Tensor& matrix) const;
  void widen_gradient(const Tensor& narrow_gradient, const Tensor& x_gradient) const;

  const Pass& pass_;
  const Adapter& adapter_;
  std::int64_t capacity_;
  Tensor dropout_keys_;  // undefined unless it drops
};

}  // namespace keel
