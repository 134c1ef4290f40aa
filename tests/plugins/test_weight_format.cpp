// Three weight formats: one packs frozen weights, one has products of its own, and one converts their factors.
#include <ATen/ops/stack.h>
#include <keel/plugin.h>

namespace {

using namespace keel;

// A block is its largest magnitude in fp32, and then two weights to a byte, in sevenths of that.
constexpr std::int64_t block = 16;
constexpr std::int64_t scale_bytes = 4;
constexpr std::int64_t steps = 7;

Tensor scales_in(const Tensor& packed) { return packed.view(at::kFloat).narrow(1, 0, 1); }
Tensor codes_in(const Tensor& packed) { return packed.narrow(1, scale_bytes, block / 2); }

void pack(const Tensor& values, const Tensor& packed) {
  const Tensor scales = values.abs().amax(1, /*keepdim=*/true);
  const Tensor codes = values.div(scales.clamp_min(1e-30)).mul_(steps).round_().add_(steps).view({-1, block / 2, 2});
  scales_in(packed).copy_(scales);
  codes_in(packed).copy_(codes.select(2, 0).mul(16).add_(codes.select(2, 1)));
}

void unpack(const Tensor& packed, const Tensor& values) {
  const Tensor pairs = codes_in(packed).to(at::kFloat);
  const Tensor high = pairs.div(16).floor_();
  const Tensor codes = at::stack({high, pairs.sub(high, 16)}, 2).view({-1, block});
  values.copy_(codes.sub_(steps).div_(steps).mul_(scales_in(packed)));
}

/// Each kind has a factor of its own, so that a test can tell which products came here, and as what.
void multiply_scaled(const Kernels& kernels, ProductKind kind, const Product& product, bool accumulate) {
  const double factor = kind == ProductKind::forward ? 0.5 : kind == ProductKind::input_gradient ? 0.25 : 2;
  kernels.matmul(product.a.mul(factor), product.b, product.out, accumulate);
}

// A converted matrix holds half of each value in fp32, and pads its rows with zeros.
std::int64_t halved_bytes(std::int64_t rows, std::int64_t width) { return rows * ((width + 3) / 4) * 16; }

Tensor halved_in(const Tensor& converted, std::int64_t rows) { return converted.view(at::kFloat).view({rows, -1}); }

void halve(const Kernels& /*kernels*/, const Tensor& matrix, const Tensor& converted) {
  halved_in(converted, matrix.size(0)).zero_().narrow(1, 0, matrix.size(1)).copy_(matrix).mul_(0.5);
}

void multiply_halved(const Kernels& kernels, const Product& product, bool accumulate) {
  const auto& [a, b, out] = product;
  kernels.matmul(halved_in(a, out.size(0)), halved_in(b, out.size(1)).t(), out, accumulate);
}

}  // namespace

KEEL_PLUGIN(registry, options) {
  registry.add("int4", WeightFormat{.packing = Packing{block, scale_bytes + block / 2, pack, unpack}});
  registry.add("scaled", WeightFormat{.multiply = multiply_scaled});
  registry.add("halved", WeightFormat{.conversion = Conversion{halved_bytes, halve, multiply_halved}});
}
