#include "nn/linear/converted_weights.h"

#include <ATen/ops/empty.h>

namespace keel {
namespace {

/// The matrices of a parameter, which are several if it stacks experts, and the bytes of each once it is converted.
struct ConvertedSizes {
  std::int64_t matrices = 0;
  std::int64_t as_stored = 0;
  std::int64_t transposed = 0;
};

ConvertedSizes converted_sizes(const ParameterSpec& spec) {
  const Conversion& conversion = *spec.format->conversion;
  const std::int64_t down = spec.box[spec.box.size() - 2].size();
  const std::int64_t across = spec.box.back().size();
  return {spec.box.size() > 2 ? spec.box[0].size() : 1, conversion.bytes(down, across), conversion.bytes(across, down)};
}

/// In memory of at least `room` bytes.
Tensor convert_anew(const Kernels& kernels, const Conversion& conversion, const Tensor& matrix, std::int64_t room = 0) {
  const std::int64_t bytes = conversion.bytes(matrix.size(0), matrix.size(1));
  Tensor converted = at::empty({std::max(bytes, room)}, matrix.options().dtype(at::kByte)).narrow(0, 0, bytes);
  conversion.convert(kernels, matrix, converted);
  return converted;
}

}  // namespace

std::int64_t ConvertedWeights::bytes_for(const ParameterSpec& spec) {
  const auto [matrices, as_stored, transposed] = converted_sizes(spec);
  return matrices * (as_stored + transposed);
}

void ConvertedWeights::keep(const Parameter& parameter, Tensor bytes) {
  kept_[&parameter] = {std::move(bytes), std::vector<bool>(2 * converted_sizes(parameter.spec).matrices)};
}

void ConvertedWeights::expire() {
  for (auto& [parameter, kept] : kept_) kept.is_fresh.assign(kept.is_fresh.size(), false);
}

Tensor ConvertedWeights::convert(const Kernels& kernels, const LinearTerm& weight, ProductKind kind,
                                 const Tensor& matrix) {
  const Conversion& conversion = *weight.parameter->spec.format->conversion;
  const auto found = kept_.find(weight.parameter);
  if (found == kept_.end()) return convert_anew(kernels, conversion, matrix);
  auto& [bytes, is_fresh] = found->second;
  const auto [matrices, as_stored, transposed] = converted_sizes(weight.parameter->spec);
  const std::int64_t number = weight.expert.value_or(0);
  const std::int64_t first = number * (as_stored + transposed);
  const bool is_as_stored = (kind == ProductKind::forward) != weight.is_transposed;
  Tensor own = is_as_stored ? bytes.narrow(0, first, as_stored) : bytes.narrow(0, first + as_stored, transposed);
  const std::int64_t place = 2 * number + (is_as_stored ? 0 : 1);
  if (!is_fresh[place]) conversion.convert(kernels, matrix, own);
  is_fresh[place] = true;
  return own;
}

bool is_converted(const Pass& pass, const ParameterSpec& weight, ProductKind kind) {
  // A pass that a block makes for rows of its own may have no converted weights.
  const bool converts = pass.converted != nullptr && pass.purpose != Purpose::generate;
  return converts && weight.is_converted() && kind != ProductKind::weight_gradient;
}

void multiply_converted(const Pass& pass, const LinearTerm& weight, ProductKind kind, const Product& product,
                        std::int64_t capacity, bool accumulate) {
  if (product.out.numel() == 0) return;
  const Conversion& conversion = *weight.parameter->spec.format->conversion;
  // Under uneven routing, which no rehearsal sees, an expert's backward pass repeats its forward product.
  const bool leaves_room = weight.parameter->spec.is_expert && kind == ProductKind::input_gradient;
  const std::int64_t width = std::max(product.a.size(1), leaves_room ? product.out.size(1) : 0);
  const Tensor rows = convert_anew(pass.kernels, conversion, product.a, conversion.bytes(capacity, width));
  const Tensor matrix = pass.converted->convert(pass.kernels, weight, kind, product.b.t());
  conversion.multiply(pass.kernels, {rows, matrix, product.out}, accumulate);
}

}  // namespace keel
