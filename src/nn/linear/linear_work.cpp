#include "nn/linear/linear_work.h"

#include "nn/linear/adapter.h"
#include "nn/linear/packed_rows.h"
#include "nn/tuning/token_rows.h"

namespace keel {

LinearWork::LinearWork(const Pass& pass, const Linear& layer, std::int64_t capacity, Tensor dropout_keys)
    : pass_(pass), runs_{{layer}}, capacity_(capacity), dropout_keys_(std::move(dropout_keys)) {}

LinearWork::LinearWork(const Pass& pass, const GroupedLinear& layer, const std::vector<GroupedLinear::Run>& runs,
                       std::int64_t capacity)
    : pass_(pass), capacity_(capacity) {
  runs_.reserve(runs.size());
  for (const auto& [expert, rows] : runs) runs_.push_back({layer.held_[expert], rows});
}

Tensor LinearWork::matrix_of(const Linear& layer) const {
  const auto& [spec, value, gradient] = layer.weight();
  const Tensor stored =
      spec.is_packed() ? PackedRows(spec).unpack(value, spec.box[1], pass_.options.dtype().toScalarType()) : value;
  return layer.is_transposed_ ? stored.t() : stored.flatten(1);
}

void LinearWork::multiply(ProductKind kind, bool accumulate,
                          const std::function<Product(const Run&)>& operands_of) const {
  std::vector<Product> grouped;
  for (const Run& run : runs_) {
    const auto& [spec, value, gradient] = run.layer.weight();
    if (kind == ProductKind::weight_gradient && !gradient.defined()) continue;
    const Product product = operands_of(run);
    if (spec.format && spec.format->multiply) {
      spec.format->multiply(pass_.kernels, kind, product, accumulate);
    } else if (run.rows && !spec.is_packed()) {
      // Packed experts go one at a time, or the memory would depend on the routing.
      grouped.push_back(product);
    } else {
      pass_.kernels.matmul(product.a, product.b, product.out, accumulate);
    }
  }
  if (!grouped.empty()) pass_.kernels.grouped_matmul(grouped, accumulate);
}

Tensor LinearWork::forward(const Tensor& x, const Tensor& out) const {
  multiply(ProductKind::forward, /*accumulate=*/false,
           [&](const Run& run) { return Product{run.of(x), matrix_of(run.layer).t(), run.of(out)}; });
  for (const Run& run : runs_) {
    const Linear& layer = run.layer;
    if (layer.token_rows_) layer.token_rows_->project(pass_, capacity_, x, out);
    if (layer.bias_ != nullptr && !layer.is_row_parallel_) {
      const Tensor own = run.of(out);
      pass_.kernels.add(own, layer.bias_->value.to(own.scalar_type()), own);
    }
    if (!layer.adapter_) continue;
    Tensor narrowed = AdapterWork(pass_, *layer.adapter_, capacity_, dropout_keys_).apply(run.of(x), run.of(out));
    if (!run.rows) return narrowed;
  }
  return {};
}

void LinearWork::add_weight_gradients(const Tensor& x, const Tensor& out_gradient) const {
  multiply(ProductKind::weight_gradient, /*accumulate=*/true, [&](const Run& run) {
    const Tensor& sum = run.layer.weight().gradient;
    return run.layer.is_transposed_ ? Product{run.of(x).t(), run.of(out_gradient), sum}
                                    : Product{run.of(out_gradient).t(), run.of(x), sum.flatten(1)};
  });
  for (const Run& run : runs_) {
    const Parameter* bias = run.layer.is_row_parallel_ ? nullptr : run.layer.bias_;
    if (bias != nullptr && !bias->spec.is_frozen) pass_.kernels.add_column_sums(run.of(out_gradient), bias->gradient);
  }
}

void LinearWork::pass_through_weights(const LinearBackward& tensors) const {
  const auto through_matrices = [&] {
    if (!tensors.x_gradient.defined()) return;
    multiply(ProductKind::input_gradient, tensors.accumulates, [&](const Run& run) {
      return Product{run.of(tensors.out_gradient), matrix_of(run.layer), run.of(tensors.x_gradient)};
    });
  };
  const std::shared_ptr<const TokenRows>& rows = runs_.front().layer.token_rows_;
  if (!rows) return through_matrices();
  rows->pass_back(pass_, capacity_, tensors.x, tensors.out_gradient, tensors.x_gradient, through_matrices);
}

void LinearWork::backward(const LinearBackward& tensors) const {
  const auto& [x, out_gradient, x_gradient, accumulates, narrowed, may_defer] = tensors;
  if (may_defer && pass_.deferred != nullptr && !runs_.front().layer.weight().spec.is_frozen) {
    pass_.deferred->emplace_back([work = *this, x, out_gradient] { work.add_weight_gradients(x, out_gradient); });
  } else {
    add_weight_gradients(x, out_gradient);
  }

  // All that reads x comes before x's gradient, which may take its place.
  Tensor narrow_gradient;
  for (const Run& run : runs_) {
    if (!run.layer.adapter_) continue;
    const AdapterWork adapter(pass_, *run.layer.adapter_, capacity_, dropout_keys_);
    if (!narrow_gradient.defined()) narrow_gradient = adapter.new_narrow(out_gradient.size(0));
    adapter.add_gradients(run.of(x), narrowed, run.of(out_gradient), run.of(narrow_gradient));
  }
  pass_through_weights(tensors);
  for (const Run& run : runs_) {
    if (!run.layer.adapter_ || !x_gradient.defined()) continue;
    AdapterWork(pass_, *run.layer.adapter_, capacity_, dropout_keys_)
        .add_input_gradient(run.of(narrow_gradient), run.of(x_gradient));
  }
}

}  // namespace keel
