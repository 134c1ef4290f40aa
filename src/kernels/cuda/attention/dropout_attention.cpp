#include "kernels/cuda/attention/dropout_attention.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "kernels/cuda/attention/flash_attention.h"
#include "kernels/cuda/device/attention.h"
#include "kernels/cuda/launcher.h"

namespace keel::cuda {
namespace {

template <typename Entry>
constexpr std::int64_t numbers_in = sizeof(Entry) / sizeof(std::int32_t);

DropoutAttention::Tiling upload_tiling(const Gpu& gpu, const std::vector<AttentionSegment>& segments,
                                       std::int64_t keys) {
  DropoutAttention::Tiling tiling{.segments = segments, .keys = keys};
  std::vector<AttentionSegment> sorted = segments;
  std::erase_if(sorted, [](const AttentionSegment& segment) { return segment.queries == 0; });
  std::ranges::stable_sort(sorted, {}, &AttentionSegment::first_key);
  tiling.sequences = std::ssize(sorted);

  std::vector<std::int32_t> numbers;
  const auto add = [&](auto... fields) { (numbers.push_back(static_cast<std::int32_t>(fields)), ...); };
  for (const AttentionSegment& segment : sorted)
    add(segment.first_query, segment.queries, segment.first_key, segment.keys);
  for (std::int64_t i = 0; i < tiling.sequences; ++i) {
    // Late queries see the most keys, so they start first.
    for (std::int64_t tile = divide_up(sorted[i].queries, block_rows); tile-- > 0; ++tiling.query_tiles)
      add(i, tile * block_rows);
  }
  Range open;
  for (std::int64_t first = 0; first < keys; ++tiling.key_tiles) {
    while (open.end < tiling.sequences && sorted[open.end].first_key <= first) ++open.end;
    while (!open.empty() && sorted[open.begin].first_key + sorted[open.begin].keys <= first) ++open.begin;
    add(first, open.begin, open.end);
    first = std::min(first + block_rows, open.end < tiling.sequences ? sorted[open.end].first_key : keys);
  }
  add(keys, 0, 0);
  tiling.numbers = gpu.upload(numbers);
  return tiling;
}

Heads heads_of(Launcher& launcher, const Tensor& x, const Tensor& like) {
  return {static_cast<Bits16*>(launcher.strided(x, like.numel()).data), x.stride(0)};
}

AttentionProblem problem_of(Launcher& launcher, const Attention& attention, const QueryKeyValue& inputs,
                            const Tensor& out, const Tensor& log_sum, const DropoutAttention::Tiling& tiling) {
  const auto& [query, key, value] = inputs;
  const auto list_from = [&](std::int64_t first) {
    return static_cast<const void*>(
        launcher.singles<std::int32_t>(tiling.numbers.slice(0, first), tiling.numbers.numel() - first));
  };
  const std::int64_t of_queries = tiling.sequences * numbers_in<Sequence>;
  const Dropout& dropout = attention.dropout;
  return {.query = heads_of(launcher, query, query),
          .key = heads_of(launcher, key, key),
          .value = heads_of(launcher, value, key),
          .out = heads_of(launcher, out, query),
          .log_sums = launcher.singles<float>(log_sum, query.size(0) * query.size(1)),
          .row_keys = launcher.singles<std::int64_t>(dropout.row_keys, query.size(0)),
          .sequences = static_cast<const Sequence*>(list_from(0)),
          .query_tiles = static_cast<const QueryTile*>(list_from(of_queries)),
          .key_tiles = static_cast<const KeyTile*>(list_from(of_queries + tiling.query_tiles * numbers_in<QueryTile>)),
          .heads = static_cast<int>(query.size(1)),
          .group = static_cast<int>(query.size(1) / key.size(1)),
          .head_size = static_cast<int>(query.size(2)),
          .window = static_cast<int>(attention.window < key.size(0) ? attention.window : 0),
          .causal = attention.causal,
          .scale = static_cast<float>(attention.scale),
          .first_site = static_cast<std::uint32_t>(dropout.site + attention.first_head),
          .threshold = dropout_mask::threshold(dropout.rate),
          .gain = static_cast<float>(1 / (1 - dropout.rate))};
}

}  // namespace

bool suits_dropout_attention(const Attention& attention, const QueryKeyValue& inputs, int architecture) {
  return attention.dropout.rate > 0 && inputs.query.size(2) <= widest_own_head &&
         suits_tensor_cores(attention, inputs, architecture);
}

DropoutAttention::Tiling DropoutAttention::tiling_for(const Attention& attention, const QueryKeyValue& inputs) {
  const std::int64_t keys = inputs.key.size(0);
  if (gpu_.where().is_meta()) {
    // A rehearsal stands for samples of any lengths, and may keep nothing.
    const std::int64_t queries = inputs.query.size(0);
    const std::int64_t most_numbers = queries *
                                      (numbers_in<Sequence> + numbers_in<QueryTile>)+(queries + keys / block_rows + 2) *
                                      numbers_in<KeyTile>;
    return {.numbers = at::empty({most_numbers}, inputs.query.options().dtype(at::kInt))};
  }
  if (last_.keys != keys || last_.segments != attention.segments) last_ = upload_tiling(gpu_, attention.segments, keys);
  return last_;
}

void DropoutAttention::forward(const Attention& attention, const QueryKeyValue& inputs, const Tensor& out,
                               const Tensor& log_sum) {
  const Tiling tiling = tiling_for(attention, inputs);
  Launcher launcher(gpu_, out.scalar_type());
  const AttentionProblem problem = problem_of(launcher, attention, inputs, out, log_sum, tiling);
  gpu_.launch_attention(
      {AttendKernel{problem}, out.scalar_type() == at::kBFloat16, tiling.query_tiles * problem.heads});
}

void DropoutAttention::backward(const Attention& attention, const QueryKeyValue& inputs, const Tensor& out,
                                const Tensor& log_sum, const Tensor& out_gradient, const QueryKeyValue& gradients) {
  const Tiling tiling = tiling_for(attention, inputs);
  Launcher launcher(gpu_, out.scalar_type());
  const AttentionProblem problem = problem_of(launcher, attention, inputs, out, log_sum, tiling);
  const Tensor room = at::empty({log_sum.numel() * numbers_in<QueryNote>}, log_sum.options());
  auto* const notes = reinterpret_cast<QueryNote*>(launcher.floats(room, room.numel()));
  const Heads upstream = heads_of(launcher, out_gradient, out);
  const bool is_bf16 = out.scalar_type() == at::kBFloat16;
  gpu_.launch_attention({QueryGradientKernel{problem, upstream, heads_of(launcher, gradients.query, out), notes},
                         is_bf16, tiling.query_tiles * problem.heads});
  gpu_.launch_attention({KeyGradientKernel{problem, upstream, heads_of(launcher, gradients.key, inputs.key),
                                           heads_of(launcher, gradients.value, inputs.key), notes},
                         is_bf16, tiling.key_tiles * inputs.key.size(1)});
}

}  // namespace keel::cuda
