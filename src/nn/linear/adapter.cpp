#include "nn/linear/adapter.h"

#include <ATen/ops/empty.h>

namespace keel {

AdapterWork::AdapterWork(const Pass& pass, const Adapter& adapter, std::int64_t capacity, Tensor dropout_keys)
    : pass_(pass), adapter_(adapter), capacity_(capacity) {
  if (adapter.dropout > 0 && pass.purpose == Purpose::train) dropout_keys_ = std::move(dropout_keys);
}

Tensor AdapterWork::new_rows(std::int64_t rows, std::int64_t width) const {
  return at::empty({capacity_, width}, pass_.options).narrow(0, 0, rows);
}

Tensor AdapterWork::dropped(const Tensor& x) const {
  if (!dropout_keys_.defined()) return x;
  // The mask goes by the columns of the whole input, of which a tensor rank may have a share.
  const ParameterSpec& spec = adapter_.a->spec;
  const Tensor whole = new_rows(x.size(0), spec.shape[1]);
  const bool is_share = x.size(1) < spec.shape[1];
  Tensor own = whole.narrow(1, spec.box[1].begin, x.size(1));
  if (is_share) own.copy_(x);
  pass_.kernels.dropout({adapter_.dropout, adapter_.dropout_site, dropout_keys_}, is_share ? whole : x, whole);
  return is_share ? new_rows(x.size(0), x.size(1)).copy_(own) : own;
}

Tensor AdapterWork::narrow(const Tensor& x, const Tensor& matrix, Tensor out) const {
  if (!out.defined()) out = new_narrow(x.size(0));
  pass_.kernels.matmul(x, matrix, out, false);
  return out.mul_(adapter_.scale);
}

Tensor AdapterWork::apply(const Tensor& x, const Tensor& out) const {
  Tensor narrowed = narrow(dropped(x), adapter_.a->value.t());
  pass_.kernels.matmul(narrowed, adapter_.b->value.t(), out, true);
  return narrowed;
}

void AdapterWork::add_gradients(const Tensor& x, Tensor narrowed, const Tensor& out_gradient,
                                const Tensor& narrow_gradient) const {
  narrow(out_gradient, adapter_.b->value, narrow_gradient);
  const Tensor input = dropped(x);
  if (!narrowed.defined()) narrowed = narrow(input, adapter_.a->value.t());
  pass_.kernels.matmul(out_gradient.t(), narrowed, adapter_.b->gradient, true);
  pass_.kernels.matmul(narrow_gradient.t(), input, adapter_.a->gradient, true);
}

void AdapterWork::add_input_gradient(const Tensor& narrow_gradient, const Tensor& x_gradient) const {
  if (!dropout_keys_.defined()) return pass_.kernels.matmul(narrow_gradient, adapter_.a->value, x_gradient, true);
  const Tensor term = new_rows(x_gradient.size(0), x_gradient.size(1));
  pass_.kernels.matmul(narrow_gradient, adapter_.a->value, term, false);
  pass_.kernels.add(x_gradient, dropped(term), x_gradient);
}

}  // namespace keel
