#include "nn/tensor_parallel.h"

#include <ATen/ops/index_select.h>

#include "kernels/autograd.h"

namespace keel::ops {
namespace {

Tensor gather_rows(const Pass& pass, Group& group, const Tensor& part) {
  Tensor whole = pass.new_rows(part.size(0) * group.size(), part.size(1));
  group.all_gather({{whole, part}}).wait();
  return whole;
}

Tensor scatter_rows(const Pass& pass, Group& group, const Tensor& whole) {
  Tensor part = pass.new_rows(whole.size(0) / group.size(), whole.size(1));
  group.reduce_scatter({{whole, part}}).wait();
  return part;
}

}  // namespace

Features enter_split(const Pass& pass, const Features& x) {
  Group& group = pass.mesh.tensor();
  if (group.size() == 1) return x;
  Operation operation({x.tensor});
  if (!pass.mesh.layout().sequence) {
    const auto sum_gradients = [&pass, &group](const Tensors& gradients) {
      // A gradient may be shared with another operation, so the sum goes into a copy.
      Tensors sums{pass.new_like(gradients[0]).copy_(gradients[0])};
      group.all_reduce(sums).wait();
      return sums;
    };
    return {operation.finish({x.tensor}, sum_gradients)[0], x.rebuild};
  }
  const Tensors outputs = operation.finish(
      {gather_rows(pass, group, x.tensor)},
      [&pass, &group](const Tensors& gradients) { return Tensors{scatter_rows(pass, group, gradients[0])}; });
  return {outputs[0], [&pass, &group, saved = x.save()] { return gather_rows(pass, group, saved()); }};
}

Tensor leave_split(const Pass& pass, const Tensor& partial) {
  Group& group = pass.mesh.tensor();
  if (group.size() == 1) return partial;
  Operation operation({partial});
  if (!pass.mesh.layout().sequence) {
    group.all_reduce({partial}).wait();
    return operation.finish({partial}, [](const Tensors& gradients) { return gradients; })[0];
  }
  return operation.finish({scatter_rows(pass, group, partial)}, [&pass, &group](const Tensors& gradients) {
    return Tensors{gather_rows(pass, group, gradients[0])};
  })[0];
}

Features gather_context(const Pass& pass, const Tensor& own) {
  if (pass.mesh.context().size() == 1) return own;
  Operation operation({own});
  const Saved gather = [&pass, own] { return in_key_order(pass, gather_by_rank(pass, own).take()); };
  const Tensors outputs = operation.finish({gather()}, [&pass](const Tensors& gradients) {
    return Tensors{reduce_over_context(pass, gradients[0]).take()};
  });
  return {outputs[0], gather};
}

Arriving gather_by_rank(const Pass& pass, const Tensor& own) {
  Group& group = pass.mesh.context();
  const Tensor by_rank = pass.new_rows(own.size(0) * group.size(), own.size(1));
  const Tensor part = by_rank.narrow(0, group.rank() * own.size(0), own.size(0)).copy_(own);
  return {pass, by_rank, group.all_gather({{by_rank, part}})};
}

Tensor in_key_order(const Pass& pass, const Tensor& by_rank) {
  Tensor in_order = pass.new_like(by_rank);
  return at::index_select_out(in_order, by_rank, 0, pass.batch.key_order);
}

Arriving reduce_over_context(const Pass& pass, const Tensor& gradient) {
  Group& group = pass.mesh.context();
  const Tensor by_rank = pass.new_like(gradient).index_copy_(0, pass.batch.key_order, gradient);
  const Tensor own = pass.new_rows(gradient.size(0) / group.size(), gradient.size(1));
  return {pass, own, group.reduce_scatter({{by_rank, own}})};
}

}  // namespace keel::ops
