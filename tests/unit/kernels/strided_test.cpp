// The kernels on columns of wider tensors, against themselves on contiguous copies.
#include <ATen/ops/cat.h>

#include <functional>

#include "kernels/cpu/cpu_kernels.h"
#include "kernels/random_tensors.h"

namespace keel::testing {
namespace {

/// Gives a tensor with the same values.
using Place = std::function<Tensor(const Tensor&)>;
using StridedScenario = std::function<std::vector<Tensor>(const Kernels&, RandomTensors&, const Place&)>;

class Strided : public ::testing::TestWithParam<at::ScalarType> {
 protected:
  static void expect_the_same(const StridedScenario& scenario) {
    for (const auto& kernels : {make_cpu_kernels(), make_portable_kernels()}) {
      RandomTensors random(GetParam());
      RandomTensors same_random(GetParam());
      std::vector<Tensor> gaps;
      // Each has a gap of its own size, of NaNs, which show in the results if they are read.
      const auto spread = [&](const Tensor& x) {
        const std::int64_t gap = 3 + std::ssize(gaps);
        const Tensor wide = at::cat({blank({x.size(0), gap}, x.scalar_type()), x.flatten(1)}, 1);
        gaps.push_back(wide.narrow(1, 0, gap));
        return columns_in(wide, {gap, wide.size(1)}).view(x.sizes());
      };
      const std::vector<Tensor> wanted = scenario(*kernels, random, [](const Tensor& x) { return x.clone(); });
      const std::vector<Tensor> got = scenario(*kernels, same_random, spread);
      const double rounding = GetParam() == at::kFloat ? 1e-5 : 0x1p-7;
      for (std::size_t i = 0; i < wanted.size(); ++i) EXPECT_TRUE(is_close(got[i], wanted[i], rounding)) << i;
      for (const Tensor& gap : gaps) EXPECT_TRUE(gap.isnan().all().item<bool>());
    }
  }
};

INSTANTIATE_TEST_SUITE_P(Dtypes, Strided, ::testing::Values(at::kFloat, at::kBFloat16),
                         [](const auto& instance) { return c10::toString(instance.param); });

TEST_P(Strided, Matmul) {
  expect_the_same([](const Kernels& kernels, RandomTensors& random, const Place& place) {
    std::vector<Tensor> results;
    // By dot products, in partial tiles, in several blocks of depth, and transposed.
    for (const auto& [rows, columns, depth] : {std::array{3, 70, 33}, {17, 83, 5}, {23, 65, 1301}, {80, 8, 75}}) {
      const Tensor a = place(random.normal({rows, depth}));
      const Tensor turned = place(random.normal({depth, rows})).t();
      const Tensor b = random.normal({columns, depth}).t();
      for (const bool accumulate : {false, true}) {
        kernels.matmul(a, b, results.emplace_back(place(random.normal({rows, columns}))), accumulate);
        kernels.matmul(turned, b, results.emplace_back(place(random.fp32({rows, columns}))), accumulate);
      }
    }
    return results;
  });
}

TEST_P(Strided, BiasesAndActivations) {
  expect_the_same([](const Kernels& kernels, RandomTensors& random, const Place& place) {
    // Wider than the cpu kernels take at a time.
    constexpr std::int64_t width = 1100;
    const Tensor gate = place(random.normal({37, width}));
    const Tensor up = place(random.normal({37, width}));
    const Tensor out = random.normal({37, width});
    const Tensor sums = random.fp32({width});
    kernels.add(gate, random.normal({width}), gate);
    kernels.add(up, out, up);
    kernels.add_column_sums(up, sums);
    kernels.activate(Activation::silu, gate, up, out);
    kernels.activate_backward(Activation::silu, gate, up, out, gate, up);
    return std::vector{sums, out, gate, up};
  });
}

TEST_P(Strided, NormsAndRotationsOfHeads) {
  expect_the_same([](const Kernels& kernels, RandomTensors& random, const Place& place) {
    const Norm norm{NormKind::rms, 1e-2, random.normal({12})};
    const Tensor x = place(random.normal({7, 3, 12}));
    const Tensor gradient = place(random.normal({7, 3, 12}));
    const Tensor out = random.normal({21, 12});
    const Tensor statistics = random.fp32({21, 2});
    const Tensor weight_gradient = random.fp32({12});
    kernels.rotary(x, random.fp32({7, 12}), false, x);
    kernels.norm(norm, x, {}, {}, out, statistics);
    kernels.norm_backward(norm, x, statistics, gradient, {}, {gradient, weight_gradient});
    return std::vector{x, out, gradient, weight_gradient};
  });
}

TEST_P(Strided, Attention) {
  expect_the_same([](const Kernels& kernels, RandomTensors& random, const Place& place) {
    AttentionCase problem(random, {{{0, 9, 0, 9}, {9, 230, 9, 230}}, 0.3}, 239, 4, 2, 12);
    for (QueryKeyValue* three : {&problem.inputs, &problem.gradients})
      *three = {place(three->query), place(three->key), place(three->value)};
    problem.forward(kernels);
    problem.backward(kernels);
    return std::vector{problem.out, problem.gradients.query, problem.gradients.key, problem.gradients.value};
  });
}

}  // namespace
}  // namespace keel::testing
