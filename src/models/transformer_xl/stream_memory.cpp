#include "models/transformer_xl/stream_memory.h"

#include "base/random.h"
#include "device/device.h"
#include "kernels/autograd.h"
#include "nn/micro_batch.h"
#include "nn/tensor_parallel.h"

namespace keel {
namespace {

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

const Pass& side_pass(const Pass& pass, MicroBatch rows) {
  auto side = std::make_shared<Pass>(pass);
  side->batch = std::move(rows);
  // Every context rank has these rows but only a term of their gradient, and quantised terms would not add up.
  side->converted = nullptr;
  side->derived.clear();
  side->parts.clear();
  return *pass.parts.emplace_back(std::move(side));
}

StreamMemory::StreamMemory(ModelBuilder& builder, std::int64_t most_rows, std::int64_t width)
    // No token sees further back than a window.
    : state_(builder.stream_state(
          {"the memory", width, [most_rows](std::int64_t window) { return std::min(most_rows, window - 1); }})) {}

StreamMemory::Recalled StreamMemory::recall(const Pass& pass) const {
  if (!state_->is_carried()) return {};
  const MicroBatch& batch = pass.batch;
  Recalled recalled;
  std::int64_t rows = 0;
  for (const StreamWindow& window : batch.windows) {
    const std::int64_t visible = state_->reaches(pass, window) ? std::min(window.history, state_->rows()) : 0;
    rows = recalled.of_window.emplace_back(Range{rows, rows + visible}).end;
  }
  const std::int64_t full_windows = batch.capacity * pass.mesh.layout().context / state_->window;
  const std::int64_t capacity = std::max({full_windows, batch.samples, std::int64_t{1}}) * state_->rows();
  rows = std::max<std::int64_t>(rows, 1);
  recalled.pass = &side_pass(
      pass,
      {.rows = rows, .capacity = capacity, .dropout_keys = memory_dropout_keys(pass, recalled.of_window, capacity)});
  recalled.rows = recalled.pass->new_rows(rows, state_->spec.width).zero_();
  for (std::size_t i = 0; i < batch.windows.size(); ++i) {
    const Range place = recalled.of_window[i];
    if (!place.empty()) state_->read(pass, batch.windows[i], rows_in(recalled.rows, place));
  }
  return recalled;
}

void StreamMemory::remember(const Pass& pass, const Tensor& input) const {
  const at::NoGradGuard no_grad;
  const Tensor all = ops::gather_context(pass, ops::enter_split(pass, input).tensor).tensor;
  for (const StreamWindow& window : pass.batch.windows) {
    // A window that is shorter than the memory ends its text.
    const std::int64_t count = std::min(window.keys.size(), state_->rows());
    state_->write(window, all.narrow(0, window.keys.end - count, count));
  }
}

}  // namespace keel
