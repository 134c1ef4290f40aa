#include "engine/overlap_rule.h"

#include "nn/block.h"

namespace keel {
namespace {

/// More would hide little more: the exchange of one piece stays in the open.
constexpr std::int64_t most_overlap_pieces = 4;
/// Elements. A smaller piece's collective is mostly latency, and its product leaves multiprocessors idle.
constexpr std::int64_t least_piece_of_rows = 1 << 23;
/// Elements of the queries, which make 256 of flash attention's tiles.
constexpr std::int64_t least_piece_of_heads = 1 << 22;

}  // namespace

OverlapRule::OverlapRule(const Model& model, const ParallelConfig& parallel, const Device& device)
    : parallel_(parallel), sends_beside_(device.copies_beside()) {
  for (const ModelBlock& entry : model.blocks) {
    for (const auto& [name, width] : entry.block->traits().outputs) width_ = std::max(width_, width);
  }
}

Overlap OverlapRule::for_rows(std::int64_t rows) const {
  if (!parallel_.overlap) return {};
  const auto pieces = [&](bool pays, std::int64_t fitting) {
    return static_cast<int>(
        parallel_.overlap_pieces.value_or(pays ? std::clamp<std::int64_t>(fitting, 1, most_overlap_pieces) : 1));
  };
  return {.is_on = true,
          .row_pieces = pieces(sends_beside_ && cuts_products_, rows * width_ / least_piece_of_rows),
          .head_pieces = pieces(sends_beside_, rows * width_ / parallel_.tensor / least_piece_of_heads)};
}

}  // namespace keel
