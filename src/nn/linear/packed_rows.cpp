#include "nn/linear/packed_rows.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

namespace keel {
namespace {

/// Unless all tensor ranks' boxes start with a block, each takes the most that its width can touch, so that one rank's
/// rehearsal stands for the others.
std::int64_t count_blocks(Range own, std::int64_t all, std::int64_t block) {
  const bool is_aligned =
      own.size() == all || (own.begin % block == 0 && own.size() % block == 0 && all % own.size() == 0);
  return is_aligned ? divide_up(own.size(), block) : divide_up(own.size() - 1, block) + 1;
}

}  // namespace

PackedRows::PackedRows(const ParameterSpec& spec)
    : packing_(*spec.format->packing), blocks_(count_blocks(spec.box[1], spec.shape[1], packing_.block)) {
  const std::int64_t first = spec.box[1].begin / packing_.block * packing_.block;
  columns_ = {first, std::min(spec.shape[1], first + width())};
}

Tensor PackedRows::pack(const Tensor& values) const {
  const Tensor filled = at::zeros({values.size(0), width()}, at::kFloat);
  filled.narrow(1, 0, columns_.size()).copy_(values);
  const Tensor packed = at::zeros({values.size(0) * blocks_, packing_.bytes}, at::kByte);
  packing_.pack(filled.view({-1, packing_.block}), packed);
  return packed.flatten();
}

Tensor PackedRows::unpack(const Tensor& packed, Range wanted, at::ScalarType dtype) const {
  const Tensor values = at::empty({packed.numel() / row_bytes(), width()}, packed.options().dtype(dtype));
  packing_.unpack(packed.view({-1, packing_.bytes}), values.view({-1, packing_.block}));
  return values.narrow(1, wanted.begin - columns_.begin, wanted.size()).contiguous();
}

}  // namespace keel
