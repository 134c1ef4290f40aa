#include "engine/generation_states.h"

#include <ATen/ops/empty.h>

namespace keel {

GenerationStates::GenerationStates(const Model& model, const at::TensorOptions& options, std::int64_t texts,
                                   std::int64_t length)
    : model_(model) {
  // No state gets its memory unless all do, as the destructor would not run.
  std::vector<std::pair<GenerationState*, Tensor>> allocated;
  for (const ModelBlock& entry : model.blocks) {
    for (const auto& state : entry.generation_states) {
      const Shape shape{texts, std::max<std::int64_t>(state->spec.rows(length), 0), state->columns.size()};
      allocated.emplace_back(state.get(), at::empty(shape, state->spec.is_fp32 ? options.dtype(at::kFloat) : options));
    }
  }
  for (auto& [state, values] : allocated) state->values = std::move(values);
}

GenerationStates::~GenerationStates() {
  for (const ModelBlock& entry : model_.blocks) {
    for (const auto& state : entry.generation_states) state->values.reset();
  }
}

}  // namespace keel
