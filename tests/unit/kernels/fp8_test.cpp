// FP8's scales and values, in the portable kernels and in the CUDA ones.
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include "kernels/cuda/back_end.h"
#include "kernels/random_tensors.h"

namespace keel::testing {
namespace {

class Fp8 : public ::testing::TestWithParam<bool> {
 protected:
  Fp8Rows quantized(const Tensor& x) const {
    const std::int64_t rows = round_up(x.size(0), Fp8Rows::multiple);
    Fp8Rows result{at::empty({rows, round_up(x.size(1), Fp8Rows::multiple)}, at::kFloat8_e4m3fn), blank({rows})};
    kernels->quantize_fp8(x, result);
    return result;
  }

  Tensor rounded(const Tensor& x) const {
    const auto [values, scales] = quantized(x);
    return values.to(at::kFloat).mul(scales.unsqueeze(1)).narrow(0, 0, x.size(0)).narrow(1, 0, x.size(1));
  }

  std::unique_ptr<Kernels> kernels =
      GetParam() ? cuda::make_back_end(cuda::make_emulated_gpu(90)) : make_portable_kernels();
};

INSTANTIATE_TEST_SUITE_P(BackEnds, Fp8, ::testing::Bool(),
                         [](const auto& instance) { return instance.param ? "Cuda" : "Portable"; });

TEST_P(Fp8, RoundsEveryBf16NumberAsATenDoes) {
  constexpr int bits_of_448 = 0x43E0;
  const Tensor sizes = at::arange(bits_of_448 + 1, at::kShort).view(at::kBFloat16);
  const Tensor all = at::cat({sizes, sizes.neg()}).unsqueeze(0);
  const Tensor wanted = all.to(at::kFloat8_e4m3fn).to(at::kFloat);
  EXPECT_TRUE(rounded(all).equal(wanted));
  EXPECT_TRUE(rounded(all.t().repeat({1, 2}).t()).equal(wanted.repeat({2, 1})));
}

TEST_P(Fp8, AScaleIsTheLeastPowerOfTwoThatFits) {
  for (const auto& [largest, scale] : {std::pair{448.0F, 1.0F}, {-448.00003F, 2.0F}, {224.0F, 0.5F}, {0.0F, 0x1p-48F}})
    EXPECT_EQ(quantized(blank({1, 3}).fill_(largest)).scales[0].item<float>(), scale) << largest;
}

TEST_P(Fp8, CuttingARowChangesOnlyItsSubnormals) {
  const Tensor x = RandomTensors().fp32({64, 256}).pow(7);
  const Tensor whole = rounded(x);
  const Tensor change = at::cat({rounded(x.slice(1, 0, 27)), rounded(x.slice(1, 27))}, 1).sub(whole).abs();
  const Tensor largest = x.abs().amax(1, /*keepdim=*/true);
  EXPECT_GT(change.max().item<float>(), 0);
  EXPECT_LT(change.div(largest).max().item<float>(), 0x1p-17);
  EXPECT_EQ(change.mul(x.abs().gt(largest.mul(0x1p-13))).max().item<float>(), 0);
}

TEST_P(Fp8, ABadNumberReachesItsOwnRowAndNoOther) {
  RandomTensors random(at::kBFloat16);
  for (const double bad : {not_a_number, infinity, -infinity}) {
    const Tensor x = random.normal({3, 20});
    x[1][7].fill_(bad);
    const Tensor out = random.normal({3, 5});
    kernels->fp8_matmul(quantized(x), quantized(random.normal({5, 20})), out, false);
    EXPECT_TRUE(out[1].isnan().all().item<bool>());
    EXPECT_EQ(out.isfinite().sum().item<std::int64_t>(), 10);
  }
}

}  // namespace
}  // namespace keel::testing
