#pragma once

#include "nn/linear/linear.h"

// A branch's first and last linear layers, each as one operation with the tensor ranks' exchange beside it, so that the
// products hide the exchange. Between the two the rows are in RowPieces' order, which suits any work on single rows.
namespace keel::ops {

/// layer(enter_split(x)), for a column-parallel layer.
Tensor enter_through(const Pass& pass, const Linear& layer, const Features& x);

/// layer(x), for a row-parallel layer.
Tensor leave_through(const Pass& pass, const Linear& layer, const Features& x);
/// Likewise, layer.after_activation().
Tensor leave_through(const Pass& pass, const Linear& layer, Activation activation, const Tensor& wide, bool is_gated);

/// For work between the two that mixes rows.
Tensor in_token_order(const Pass& pass, const Tensor& x);
Features in_piece_order(const Pass& pass, const Features& x);

}  // namespace keel::ops
