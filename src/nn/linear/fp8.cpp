#include "nn/linear/fp8.h"

namespace keel {
namespace {

std::int64_t fp8_bytes(std::int64_t rows, std::int64_t width) {
  return round_up(rows, Fp8Rows::multiple) * (round_up(width, Fp8Rows::multiple) + std::int64_t{sizeof(float)});
}

/// The scales come first, and then the values.
Fp8Rows fp8_rows_in(const Tensor& bytes, std::int64_t rows) {
  const std::int64_t padded = round_up(rows, Fp8Rows::multiple);
  const std::int64_t scale_bytes = padded * std::int64_t{sizeof(float)};
  return {.values = bytes.slice(0, scale_bytes).view(at::kFloat8_e4m3fn).view({padded, -1}),
          .scales = bytes.slice(0, 0, scale_bytes).view(at::kFloat)};
}

void convert_to_fp8(const Kernels& kernels, const Tensor& matrix, const Tensor& converted) {
  kernels.quantize_fp8(matrix, fp8_rows_in(converted, matrix.size(0)));
}

void multiply_in_fp8(const Kernels& kernels, const Product& product, bool accumulate) {
  const auto& [a, b, out] = product;
  kernels.fp8_matmul(fp8_rows_in(a, out.size(0)), fp8_rows_in(b, out.size(1)), out, accumulate);
}

}  // namespace

WeightFormat fp8_format() { return {.conversion = Conversion{fp8_bytes, convert_to_fp8, multiply_in_fp8}}; }

}  // namespace keel
