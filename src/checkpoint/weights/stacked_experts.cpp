#include "checkpoint/weights/stacked_experts.h"

#include <fmt/format.h>

namespace keel {
namespace {

constexpr std::string_view experts_marker = ".experts.";

struct Stack {
  std::vector<const char*> projections;
  std::string ending;  ///< Of its parts' names.
};

/// From what follows the marker in a name.
std::optional<Stack> stack_named(std::string_view name) {
  const bool is_gated = name.starts_with("gate_up_proj");
  if (!is_gated && !name.starts_with("down_proj")) return std::nullopt;
  const std::string rest(name.substr(name.find("proj") + 4));
  const auto projections = is_gated ? std::vector{"gate_proj", "up_proj"} : std::vector{"down_proj"};
  if (rest == "_bias") return Stack{projections, "bias"};
  if (rest.empty() || rest == "_blocks" || rest == "_scales" || rest == "_scale_inv")
    return Stack{projections, "weight" + rest};
  return std::nullopt;
}

Shape strides_of(const FoundTensor& tensor) {
  if (!tensor.strides.empty()) return tensor.strides;
  Shape strides(tensor.entry.shape.size(), 1);
  for (auto dim = std::ssize(strides) - 2; dim >= 0; --dim)
    strides[dim] = strides[dim + 1] * tensor.entry.shape[dim + 1];
  return strides;
}

/// Qwen3-VL's are [experts, in, out]. Either way, `gate_up_proj` has twice as many outputs as `down_proj` has inputs.
bool has_inputs_first(const FoundTensors& found, const std::string& module) {
  const auto gate_up = found.find(module + "gate_up_proj");
  const auto down = found.find(module + "down_proj");
  if (gate_up == found.end() || down == found.end()) return false;
  const Shape& first = gate_up->second.entry.shape;
  const Shape& second = down->second.entry.shape;
  return first.size() == 3 && second.size() == 3 && first[1] == second[2] && first[2] == 2 * second[1];
}

/// One of `parts` projections of that expert, with its outputs first.
FoundTensor part_of(const FoundTensor& stack, std::int64_t expert, std::int64_t part, std::int64_t parts,
                    bool is_interleaved, bool is_transposed) {
  FoundTensor slice = stack;
  Shape& shape = slice.entry.shape;
  Shape strides = strides_of(stack);
  std::int64_t first = expert * strides[0];
  shape.erase(shape.begin());
  strides.erase(strides.begin());
  if (is_transposed) {
    std::ranges::reverse(shape);
    std::ranges::reverse(strides);
  }
  shape[0] /= parts;
  first += part * strides[0] * (is_interleaved ? 1 : shape[0]);
  if (is_interleaved) strides[0] *= parts;
  slice.entry.offset += first * static_cast<std::int64_t>(c10::elementSize(*stack.dtype()));
  slice.strides.clear();
  if (strides != strides_of(slice)) slice.strides = strides;
  return slice;
}

}  // namespace

FoundTensors unstack_experts(FoundTensors& found) {
  constexpr std::int64_t most_experts = 1 << 18;
  FoundTensors stacks;
  FoundTensors parts;
  for (const auto& [name, tensor] : found) {
    const std::size_t at = name.find(experts_marker);
    if (at == std::string::npos) continue;
    const std::string module = name.substr(0, at + experts_marker.size());
    const std::optional<Stack> stack = stack_named(std::string_view(name).substr(module.size()));
    const Shape& shape = tensor.entry.shape;
    if (!stack || !tensor.dtype() || shape.size() < 2 || elements_in(shape) == 0) continue;
    // Only gpt-oss's experts have biases, and they alone are stored so.
    const bool is_interleaved = found.contains(module + "gate_up_proj_bias");
    const bool is_transposed = is_interleaved ? stack->ending == "weight" : has_inputs_first(found, module);
    const std::int64_t count = std::ssize(stack->projections);
    for (std::int64_t expert = 0; expert < std::min(shape[0], most_experts); ++expert) {
      for (std::int64_t part = 0; part < count; ++part) {
        parts[fmt::format("{}{}.{}.{}", module, expert, stack->projections[part], stack->ending)] =
            part_of(tensor, expert, part, count, is_interleaved, is_transposed);
      }
    }
    stacks[name] = tensor;
  }
  for (const auto& [name, tensor] : stacks) found.erase(name);
  found.merge(parts);
  return stacks;
}

}  // namespace keel
