#include "kernels/cuda/attention/attention_trials.h"

#include <array>
#include <cmath>

#include "kernels/cuda/attention/cudnn_attention.h"

namespace keel::cuda {
namespace {

struct AttentionShape {
  std::int64_t keys = 0;
  std::int64_t heads = 0;  ///< Of the queries. The keys have two.
  std::int64_t head_size = 0;
  bool is_turned = false;
};

void try_attention_of(const Kernels& kernels, TrialTensors& make, Attention attention, const AttentionShape& shape) {
  std::int64_t queries = 0;
  for (const AttentionSegment& segment : attention.segments) queries += segment.queries;
  attention.scale = 0.8 / std::sqrt(shape.head_size);
  if (attention.dropout.rate > 0) attention.dropout.row_keys = make.draw_integers(queries, 0, std::int64_t{1} << 32);
  const auto draw = [&](std::int64_t rows, std::int64_t count) {
    return make.draw({rows, count, shape.head_size}).to(make.dtype());
  };
  const auto place = [&](const QueryKeyValue& x) {
    // The trials with GQA also stand for the columns of a joined projection.
    const auto put = [&](const Tensor& part) { return shape.heads > 2 ? make.place_strided(part) : make.place(part); };
    return QueryKeyValue{put(x.query), put(x.key), put(x.value)};
  };
  // Every back end goes backward from the same forward result, whose rounding would otherwise set them apart.
  const QueryKeyValue on_host{draw(queries, shape.heads), draw(shape.keys, 2), draw(shape.keys, 2)};
  const Tensor out = draw(queries, shape.heads);
  const Tensor log_sum = make.draw({queries, shape.heads});
  const std::array results{make.place(out), make.place(log_sum)};
  make_portable_kernels()->attend(attention, on_host, out, log_sum);
  const std::array given{make.place(out), make.place(log_sum), make.normal(out.sizes())};
  const QueryKeyValue inputs = place(on_host);
  if (attention.dropout.rate > 0) attention.dropout.row_keys = make.place(attention.dropout.row_keys);
  if (shape.is_turned && shape.head_size % 2 == 0)
    attention.angles = make.place(make.draw({queries, shape.head_size}).cos_());
  kernels.attend(attention, inputs, results[0], results[1]);
  kernels.attend_backward(attention, inputs, given[0], given[1], given[2], place(on_host));
}

/// The last sample has `longest` tokens.
void try_segments(const Kernels& kernels, TrialTensors& make, const Dropout& dropout, std::int64_t longest) {
  const std::int64_t head_size = std::min<std::int64_t>(make.size().width, 128);
  const std::int64_t rows = make.size().rows;
  Attention attention{.dropout = dropout, .first_head = 2};
  attention.segments = {{0, 1, 0, 1}, {1, rows, 1, rows}, {1 + rows, longest, 1 + rows, longest}};
  try_attention_of(kernels, make, attention, {1 + rows + longest, 4, head_size, /*is_turned=*/true});
  attention.causal = false;
  try_attention_of(kernels, make, attention, {1 + rows + longest, 2, head_size});
  attention.causal = true;
  // As under context parallelism: keys that are shared or left over, and a filler row. Then in a window.
  attention.segments = {{0, 9, 2, 20}, {9, 21, 2, 170}, {30, 1, 0, 1}};
  try_attention_of(kernels, make, attention, {180, 4, head_size});
  attention.window = 5;
  try_attention_of(kernels, make, attention, {180, 4, head_size});
  // Generation.
  try_attention_of(kernels, make, {.segments = {{0, 1, 0, 7}}, .dropout = dropout}, {7, 4, head_size});
}

}  // namespace

void try_flash_attention(const Kernels& kernels, TrialTensors& make) { try_segments(kernels, make, {}, 131); }

/// Few shapes, as each takes a compilation.
void try_cudnn_attention(const Kernels& kernels, TrialTensors& make) {
  if (make.dtype() == at::kFloat) return;
  constexpr std::int64_t length = cudnn_length_multiple;
  const AttentionSegment first{0, length, 0, length};
  if (make.size().width == 64)
    try_attention_of(kernels, make, {{first, {length, length, length, length}}}, {2 * length, 2, 64});
  if (make.size().width > 4096) try_attention_of(kernels, make, {{first}}, {length, 4, 128, /*is_turned=*/true});
}

void try_dropout_attention(const Kernels& kernels, TrialTensors& make) {
  if (make.dtype() != at::kFloat) try_segments(kernels, make, {.rate = 0.3, .site = 0xfffffffd}, 67);
}

}  // namespace keel::cuda
