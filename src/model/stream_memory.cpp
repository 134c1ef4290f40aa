#include "model/stream_memory.h"

#include <cmath>

#include "base/random.h"
#include "kernels/autograd.h"
#include "model/tensor_parallel.h"

namespace keel {
namespace {

Tensor last_rows(const Tensor& x, std::int64_t count) { return x.narrow(0, x.size(0) - count, count); }

/// Rows of memory count back from their window's first token.
Tensor memory_dropout_keys(const Pass& pass, const std::vector<Range>& of_window, std::int64_t capacity) {
  std::vector<std::int64_t> keys;
  for (std::size_t i = 0; i < of_window.size(); ++i) {
    for (std::int64_t position = -of_window[i].size(); position < 0; ++position)
      keys.push_back(static_cast<std::int64_t>(subkey(pass.batch.windows[i].dropout_key, position) >> 32));
  }
  if (keys.empty()) keys.push_back(0);
  return padded_indices(std::move(keys), capacity, pass.device.where());
}

}  // namespace

std::map<int, Shape> memory_shapes(const Model& model, std::int64_t streams, std::int64_t window) {
  std::map<int, Shape> shapes;
  for (int block = 0; block < std::ssize(model.blocks); ++block) {
    const Shape most = model.blocks[block].block->traits().memory;
    // No token sees further back than a window.
    if (!most.empty()) shapes[block] = {streams * std::min(most[0], window - 1), most[1]};
  }
  return shapes;
}

const Pass& side_pass(const Pass& pass, MicroBatch rows) {
  auto side = std::make_shared<Pass>(pass);
  side->batch = std::move(rows);
  side->derived.clear();
  side->parts.clear();
  return *pass.parts.emplace_back(std::move(side));
}

void StreamMemory::add(const Block& block, Tensor kept, Tensor fresh) {
  fresh = fresh.view({streams_, -1, fresh.size(1)});
  if (kept.defined()) kept = kept.view_as(fresh);
  buffers_[&block] = {std::move(kept), std::move(fresh)};
}

StreamMemory::Recalled StreamMemory::recall(const Pass& pass, const Block& block) const {
  if (!buffers_.contains(&block)) return {};
  const MicroBatch& batch = pass.batch;
  const auto& [kept, fresh] = buffers_.at(&block);
  const bool follows = batch.step == 0 || (kept_step_ > 0 && batch.step == kept_step_ + 1);
  Recalled recalled;
  std::int64_t rows = 0;
  for (const StreamWindow& window : batch.windows) {
    const std::int64_t visible = follows ? std::min(window.history, fresh.size(1)) : 0;
    rows = recalled.of_window.emplace_back(Range{rows, rows + visible}).end;
  }
  const std::int64_t full_windows = batch.capacity * pass.mesh.layout().context / window_;
  const std::int64_t capacity = std::max({full_windows, batch.samples, std::int64_t{1}}) * fresh.size(1);
  rows = std::max<std::int64_t>(rows, 1);
  recalled.pass = &side_pass(
      pass,
      {.rows = rows, .capacity = capacity, .dropout_keys = memory_dropout_keys(pass, recalled.of_window, capacity)});
  recalled.rows = recalled.pass->new_rows(rows, fresh.size(2)).zero_();
  for (std::size_t i = 0; i < batch.windows.size(); ++i) {
    const Range place = recalled.of_window[i];
    if (place.empty()) continue;
    const Tensor stream = (batch.step == 0 ? fresh : kept)[batch.windows[i].stream];
    rows_in(recalled.rows, place).copy_(last_rows(stream, place.size()));
  }
  return recalled;
}

void StreamMemory::remember(const Pass& pass, const Block& block, const Tensor& input) const {
  if (!buffers_.contains(&block)) return;
  const at::NoGradGuard no_grad;
  const Tensor& fresh = buffers_.at(&block).fresh;
  const Tensor all = ops::gather_context(pass, ops::enter_split(pass, input).tensor).tensor;
  for (const StreamWindow& window : pass.batch.windows) {
    // A window that is shorter than the memory ends its text.
    const std::int64_t count = std::min(window.keys.size(), fresh.size(1));
    last_rows(fresh[window.stream], count).copy_(all.narrow(0, window.keys.end - count, count));
  }
}

bool StreamMemory::is_finite(const Device& device) const {
  const auto holds = [&](const Tensor& extreme) { return std::isfinite(device.to_host(extreme).item<double>()); };
  return std::ranges::all_of(
      buffers_, [&](const auto& entry) { return holds(entry.second.fresh.min()) && holds(entry.second.fresh.max()); });
}

void StreamMemory::keep(std::int64_t step) {
  for (const auto& [block, buffers] : buffers_) buffers.kept.copy_(buffers.fresh);
  kept_step_ = step;
}

}  // namespace keel
