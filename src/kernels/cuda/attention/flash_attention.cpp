#include "kernels/cuda/attention/flash_attention.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <limits>
#include <span>

#include "kernels/cuda/attention/aten_results.h"
#include "kernels/portable/attention.h"

namespace keel::cuda {
namespace {

bool tile_the_keys(const std::vector<AttentionSegment>& segments, std::int64_t keys) {
  std::int64_t next = 0;
  for (const AttentionSegment& segment : segments) {
    if (segment.first_key != next) return false;
    next += segment.keys;
  }
  return next == keys;
}

void add_call(FlashLayout& layout, std::span<const AttentionSegment> segments) {
  std::vector<std::int32_t>& numbers = layout.numbers;
  const auto add_starts = [&](std::int64_t AttentionSegment::* count, std::int64_t& most) {
    const std::int64_t begin = std::ssize(numbers);
    numbers.push_back(0);
    for (const AttentionSegment& segment : segments) {
      numbers.push_back(static_cast<std::int32_t>(numbers.back() + segment.*count));
      most = std::max(most, segment.*count);
    }
    return Range{begin, std::ssize(numbers)};
  };
  const AttentionSegment& last = segments.back();
  // Told of single queries only, ATen takes a path for decoding, which lays the log-sums out otherwise.
  FlashLayout::Call call{.queries = {segments[0].first_query, last.first_query + last.queries},
                         .keys = {segments[0].first_key, last.first_key + last.keys},
                         .most_queries = 2};
  call.query_starts = add_starts(&AttentionSegment::queries, call.most_queries);
  call.key_starts = add_starts(&AttentionSegment::keys, call.most_keys);
  if (layout.gathers) {
    call.keys.begin = std::ssize(numbers);
    for (const AttentionSegment& segment : segments) {
      for (std::int64_t key = 0; key < segment.keys; ++key)
        numbers.push_back(static_cast<std::int32_t>(segment.first_key + key));
    }
    call.keys.end = std::ssize(numbers);
  }
  layout.calls.push_back(call);
}

/// One call that takes as much memory as any that lay_out() can make of so many queries and keys.
FlashLayout fullest_layout(bool gathers, std::int64_t queries, std::int64_t keys) {
  const Range starts{0, most_sequences(queries) + 1};
  return {.calls = {{{0, queries}, {0, keys}, starts, starts, queries, keys}}, .gathers = gathers};
}

}  // namespace

bool suits_tensor_cores(const Attention& attention, const QueryKeyValue& inputs, int architecture) {
  const auto& [query, key, value] = inputs;
  const auto is_usable = [](const Tensor& x) {
    return x.size(0) > 0 && x.size(0) <= std::numeric_limits<std::int32_t>::max() && has_aligned_rows(x);
  };
  const auto sees_keys = [](const AttentionSegment& segment) { return segment.queries == 0 || segment.keys > 0; };
  return architecture >= 80 && attention.soft_cap == 0 && is_16_bit(query.scalar_type()) && query.size(2) % 8 == 0 &&
         is_usable(query) && is_usable(key) && is_usable(value) && std::ranges::all_of(attention.segments, sees_keys);
}

bool suits_flash_attention(const Attention& attention, const QueryKeyValue& inputs, int architecture) {
  // The backward pass of wider heads needs more shared memory than consumer cards have.
  const std::int64_t widest_head = architecture == 80 || architecture == 90 || architecture == 100 ? 256 : 192;
  // Its dropout takes no seed, and its running maximum assumes a positive scale.
  return architecture <= 121 && inputs.query.size(2) <= widest_head && attention.dropout.rate == 0 &&
         attention.scale > 0 && suits_tensor_cores(attention, inputs, architecture);
}

FlashLayout lay_out(std::vector<AttentionSegment> segments, std::int64_t queries, std::int64_t keys) {
  std::erase_if(segments, [](const AttentionSegment& segment) { return segment.queries == 0; });
  std::ranges::sort(segments, {}, &AttentionSegment::first_query);
  FlashLayout layout{.gathers = !tile_the_keys(segments, keys)};
  for (std::span<const AttentionSegment> left = segments; !left.empty();) {
    std::int64_t count = 1;
    for (std::int64_t taken = left[0].keys; count < std::min(std::ssize(left), most_sequences(queries)); ++count) {
      taken += left[count].keys;
      if (taken > keys) break;
    }
    add_call(layout, left.first(count));
    left = left.subspan(count);
  }
  return layout;
}

FlashCall FlashAttention::Uploaded::call(const FlashLayout::Call& part, const Attention& attention,
                                         const QueryKeyValue& inputs) const {
  const auto keys_of = [&](const Tensor& x) {
    return layout.gathers ? x.index_select(0, rows_in(numbers, part.keys)) : rows_in(x, part.keys);
  };
  return {.inputs = QueryKeyValue{rows_in(inputs.query, part.queries), keys_of(inputs.key), keys_of(inputs.value)},
          .query_starts = rows_in(numbers, part.query_starts),
          .key_starts = rows_in(numbers, part.key_starts),
          .most_queries = part.most_queries,
          .most_keys = part.most_keys,
          .scale = attention.scale,
          .causal = attention.causal,
          .keys_to_the_left = attention.causal && attention.window < part.most_keys ? attention.window - 1 : -1};
}

std::shared_ptr<const FlashAttention::Uploaded> FlashAttention::prepare(const Attention& attention,
                                                                        const QueryKeyValue& inputs) {
  const std::int64_t queries = inputs.query.size(0);
  const std::int64_t keys = inputs.key.size(0);
  if (last_ && last_->keys == keys && last_->segments == attention.segments) return last_;
  const auto fresh = std::make_shared<Uploaded>();
  if (gpu_.where().is_meta()) {
    // A rehearsal stands for samples of any lengths, and may keep nothing.
    fresh->layout = fullest_layout(queries != keys || !tile_the_keys(attention.segments, keys), queries, keys);
    const std::int64_t most_numbers = 4 * (queries + most_sequences(queries)) + (fresh->layout.gathers ? 3 * keys : 0);
    fresh->numbers = at::empty({most_numbers}, inputs.query.options().dtype(at::kInt));
    return fresh;
  }
  fresh->segments = attention.segments;
  fresh->keys = keys;
  fresh->layout = lay_out(attention.segments, queries, keys);
  fresh->numbers = gpu_.upload(fresh->layout.numbers);
  return last_ = fresh;
}

void FlashAttention::forward(const Attention& attention, const QueryKeyValue& inputs, const Tensor& out,
                             const Tensor& log_sum) {
  const auto uploaded = prepare(attention, inputs);
  for (const FlashLayout::Call& part : uploaded->layout.calls) {
    adopt_or_copy(rows_in(out, part.queries), [&] {
      const FlashResult result = gpu_.flash(uploaded->call(part, attention, inputs));
      rows_in(log_sum, part.queries).copy_(result.log_sum.t());
      return result.out;
    });
  }
}

void FlashAttention::backward(const Attention& attention, const QueryKeyValue& inputs, const Tensor& out,
                              const Tensor& log_sum, const Tensor& out_gradient, const QueryKeyValue& gradients) {
  const auto uploaded = prepare(attention, inputs);
  const bool gathers = uploaded->layout.gathers;
  const bool turns_each_call = attention.angles.defined() && !gathers &&
                               std::ranges::all_of(uploaded->layout.calls, [](const FlashLayout::Call& part) {
                                 return part.queries == part.keys;
                               });
  const auto new_sums = [&] {
    return gathers ? at::empty(inputs.key.sizes(), inputs.key.options().dtype(at::kFloat)).zero_() : Tensor();
  };
  const Tensor key_sums = new_sums();
  const Tensor value_sums = new_sums();
  for (const FlashLayout::Call& part : uploaded->layout.calls) {
    const FlashResult result{rows_in(out, part.queries), rows_in(log_sum, part.queries).t().contiguous()};
    const QueryKeyValue found =
        gpu_.flash_backward(uploaded->call(part, attention, inputs), result, rows_in(out_gradient, part.queries));
    const Tensor of_queries = rows_in(gradients.query, part.queries);
    if (gathers) {
      const Tensor rows = rows_in(uploaded->numbers, part.keys);
      of_queries.copy_(found.query);
      key_sums.index_add_(0, rows, found.key.to(at::kFloat));
      value_sums.index_add_(0, rows, found.value.to(at::kFloat));
    } else {
      place_gradients(kernels_, turns_each_call ? rows_in(attention.angles, part.queries) : Tensor(), found,
                      {of_queries, rows_in(gradients.key, part.keys), rows_in(gradients.value, part.keys)});
    }
  }
  if (gathers) {
    gradients.key.copy_(key_sums);
    gradients.value.copy_(value_sums);
  }
  if (!turns_each_call) portable::turn_back(kernels_, attention, gradients);
}

}  // namespace keel::cuda
