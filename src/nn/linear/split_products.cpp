#include "nn/linear/split_products.h"

#include "kernels/autograd.h"
#include "nn/linear/linear_work.h"
#include "nn/linear/row_pieces.h"
#include "nn/ops.h"

namespace keel::ops {
namespace {

bool overlaps_products(const Pass& pass) { return pass.overlap.is_on && pass.mesh.tensor().size() > 1; }

/// A layer's arithmetic, a piece of the rows at a time. Its tensors have all rows.
class PiecewiseWork {
 public:
  PiecewiseWork(const Pass& pass, const Linear& layer) : pass_(pass), layer_(layer), pieces_(pass) {
    if (layer.has_dropout()) keys_ = pieces_.to_piece_order(pass.batch.dropout_keys.unsqueeze(1)).squeeze(1);
  }

  const RowPieces& pieces() const { return pieces_; }
  const Linear& layer() const { return layer_; }

  /// Takes the pieces in order.
  void forward(const Tensor& x, const Tensor& out, std::size_t piece) {
    narrowed_.push_back(work_on(piece).forward(pieces_.in(x, piece), pieces_.in(out, piece)));
  }

  /// Only adapters read `x`.
  void pass_back(const Tensor& x, const Tensor& out_gradient, const Tensor& x_gradient, std::size_t piece) const {
    work_on(piece).pass_back({.x = pieces_.in(x, piece),
                              .out_gradient = pieces_.in(out_gradient, piece),
                              .x_gradient = pieces_.in(x_gradient, piece),
                              .narrowed = narrowed_[piece]});
  }

  void add_weight_gradients(const Tensor& x, const Tensor& out_gradient) const {
    LinearWork(pass_, layer_, pass_.batch.capacity, keys_)
        .add_or_defer_weight_gradients(x, out_gradient, /*may_defer=*/true);
  }

  /// Of a row-parallel layer: each piece is summed over the ranks while the next is multiplied.
  Tensor forward_and_sum(const Tensor& x) {
    const Tensor partial = pass_.new_rows(x.size(0), layer_.outputs());
    Tensor sum = pieces_.place_for_sum(partial);
    std::vector<Pending> sums(pieces_.size());
    for (std::size_t piece = 0; piece < pieces_.size(); ++piece) {
      forward(x, partial, piece);
      sums[piece] = pieces_.sum(partial, sum, piece);
    }
    wait_for_all(sums);
    return sum;
  }

  /// Its backward pass, apart from the weight's gradient: each piece is multiplied while the next arrives.
  void pass_back_as_gathered(const Tensor& x, RowPieces::Gathering& out_gradient, const Tensor& x_gradient) const {
    for (std::size_t piece = 0; piece < pieces_.size(); ++piece) {
      out_gradient.pieces[piece].wait();
      pass_back(x, out_gradient.all, x_gradient, piece);
    }
  }

 private:
  LinearWork work_on(std::size_t piece) const { return {pass_, layer_, pieces_.capacity(), pieces_.in(keys_, piece)}; }

  const Pass& pass_;
  Linear layer_;
  RowPieces pieces_;
  Tensor keys_;                    // for an adapter's dropout
  std::vector<Tensors> narrowed_;  // by piece
};

}  // namespace

Tensor enter_through(const Pass& pass, const Linear& layer, const Features& x) {
  if (!overlaps_products(pass)) return layer(pass, enter_split(pass, x));
  Operation operation({x.tensor});
  PiecewiseWork work(pass, layer);
  RowPieces::Gathering rows = work.pieces().gather(x.tensor);
  const Tensor out = pass.new_rows(pass.batch.rows, layer.outputs());
  for (std::size_t piece = 0; piece < rows.pieces.size(); ++piece) {
    rows.pieces[piece].wait();
    work.forward(rows.all, out, piece);
  }
  const Saved saved = layer.trains_a_matrix() ? x.save() : nullptr;
  // The input arrives again during its gradient's product, and that gradient is summed during the weight's.
  return operation.finish({out}, [&pass, work, saved](const Tensors& gradients) {
    const RowPieces& pieces = work.pieces();
    RowPieces::Gathering input = pieces.gather(saved ? saved() : Tensor());
    const Tensor partial = pass.new_rows(pass.batch.rows, work.layer().inputs());
    const Tensor sum = pieces.place_for_sum(partial);
    std::vector<Pending> sums(pieces.size());
    for (std::size_t piece = 0; piece < pieces.size(); ++piece) {
      if (work.layer().has_adapters()) input.pieces[piece].wait();
      work.pass_back(input.all, gradients[0], partial, piece);
      sums[piece] = pieces.sum(partial, sum, piece);
    }
    wait_for_all(input.pieces);
    work.add_weight_gradients(input.all, gradients[0]);
    wait_for_all(sums);
    return Tensors{sum};
  })[0];
}

Tensor leave_through(const Pass& pass, const Linear& layer, const Features& x) {
  if (!overlaps_products(pass)) return layer(pass, x);
  Operation operation({x.tensor});
  PiecewiseWork work(pass, layer);
  const Tensor sum = work.forward_and_sum(x.tensor);
  const Saved saved = layer.trains_a_matrix() ? x.save() : nullptr;
  return layer.add_bias(pass, operation.finish({sum}, [&pass, work, saved](const Tensors& gradients) {
    RowPieces::Gathering out_gradient = work.pieces().gather(gradients[0]);
    const Tensor input = saved ? saved() : Tensor();
    const Tensor x_gradient = pass.new_rows(pass.batch.rows, work.layer().inputs());
    work.pass_back_as_gathered(input, out_gradient, x_gradient);
    work.add_weight_gradients(input, out_gradient.all);
    return Tensors{x_gradient};
  })[0]);
}

Tensor leave_through(const Pass& pass, const Linear& layer, Activation activation, const Tensor& wide, bool is_gated) {
  if (!overlaps_products(pass)) return layer.after_activation(pass, activation, wide, is_gated);
  if (!pass.kernels.has(FastPath::activation) || !layer.trains_a_weight() || layer.has_adapters())
    return leave_through(pass, layer,
                         is_gated ? activate_gated(pass, activation, wide) : activate(pass, activation, wide));

  // As in Linear::after_activation(), the activation's backward kernel gives the input of the weight's gradient.
  Operation operation({wide});
  const Tensor inputs = wide.detach();
  const Tensor x = columns_in(inputs, {0, layer.inputs()});
  const Tensor up = is_gated ? columns_in(inputs, {layer.inputs(), 2 * layer.inputs()}) : Tensor();
  PiecewiseWork work(pass, layer);
  Tensor activated = pass.new_like(x);
  pass.kernels.activate(activation, x, up, activated);
  const Tensor sum = work.forward_and_sum(std::exchange(activated, Tensor()));
  return layer.add_bias(pass,
                        operation.finish({sum}, [&pass, activation, work, inputs, x, up](const Tensors& gradients) {
                          RowPieces::Gathering out_gradient = work.pieces().gather(gradients[0]);
                          const Tensor shared = pass.new_like(x);
                          work.pass_back_as_gathered({}, out_gradient, shared);
                          pass.kernels.activate_backward_with_output(activation, x, up, shared);
                          work.add_weight_gradients(shared, out_gradient.all);
                          return Tensors{inputs};
                        })[0]);
}

Tensor in_token_order(const Pass& pass, const Tensor& x) {
  if (!overlaps_products(pass)) return x;
  const RowPieces pieces(pass);
  if (pieces.are_in_token_order()) return x;
  Operation operation({x});
  return operation.finish({pieces.to_token_order(x)}, [pieces](const Tensors& gradients) {
    return Tensors{pieces.to_piece_order(gradients[0])};
  })[0];
}

Features in_piece_order(const Pass& pass, const Features& x) {
  if (!overlaps_products(pass)) return x;
  const RowPieces pieces(pass);
  if (pieces.are_in_token_order()) return x;
  Operation operation({x.tensor});
  const Tensors outputs = operation.finish({pieces.to_piece_order(x.tensor)}, [pieces](const Tensors& gradients) {
    return Tensors{pieces.to_token_order(gradients[0])};
  });
  // Attention saves its result anyway.
  return {outputs[0], [pieces, saved = x.save()] { return pieces.to_piece_order(saved()); }};
}

}  // namespace keel::ops
