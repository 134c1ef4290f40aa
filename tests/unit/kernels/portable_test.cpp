// The portable kernels against ATen's own operations and autograd, in fp64.
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/_fused_sgd.h>
#include <ATen/ops/complex.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/silu.h>

#include "kernels/dropout_mask.h"
#include "kernels/random_tensors.h"

namespace keel::testing {
namespace {

constexpr double tolerance = 1e-5;

Tensor leaf(const Tensor& x) { return x.to(at::kDouble).requires_grad_(); }

void backpropagate(const Tensor& out, const Tensor& gradient) { out.mul(gradient).sum().backward(); }

double dropout_factor(const Dropout& dropout, std::uint32_t site, std::int64_t row, std::uint32_t column) {
  const std::uint32_t seed = dropout_mask::row_seed(dropout.row_keys.const_data_ptr<std::int64_t>()[row], site);
  return dropout_mask::keeps(seed, column, dropout_mask::threshold(dropout.rate)) ? 1 / (1 - dropout.rate) : 0;
}

/// [heads, queries, keys], over all segments: 0 where a key is hidden, else `weight(head, row, column)`.
template <typename Weight>
Tensor dense_pattern(const AttentionCase& problem, const Weight& weight) {
  const Attention& attention = problem.attention;
  const Tensor pattern =
      blank({problem.out.size(1), problem.out.size(0), problem.inputs.key.size(0)}, at::kDouble).zero_();
  auto cells = pattern.accessor<double, 3>();
  for (const AttentionSegment& segment : attention.segments) {
    for (std::int64_t query = 0; query < segment.queries; ++query) {
      for (std::int64_t key = 0; key < segment.keys; ++key) {
        const std::int64_t age = query + segment.keys - segment.queries - key;
        if (attention.causal && (age < 0 || (attention.window > 0 && age >= attention.window))) continue;
        const std::int64_t row = segment.first_query + query;
        for (std::int64_t head = 0; head < cells.size(0); ++head) {
          cells[head][row][segment.first_key + key] = weight(head, row, key);
        }
      }
    }
  }
  return pattern;
}

class Portable : public ::testing::Test {
 protected:
  /// `reference` gets the query, key and value as [heads, tokens, head_size], and which keys are visible.
  template <typename Reference>
  void check_attention(const AttentionCase& problem, const Reference& reference) const {
    problem.forward(*kernels);
    problem.backward(*kernels);
    const QueryKeyValue leaves{leaf(problem.inputs.query), leaf(problem.inputs.key), leaf(problem.inputs.value)};
    const auto by_head = [&](const Tensor& x) {
      return x.transpose(0, 1).repeat_interleave(problem.out.size(1) / x.size(1), 0);
    };
    const QueryKeyValue heads{by_head(leaves.query), by_head(leaves.key), by_head(leaves.value)};
    const Tensor visible = dense_pattern(problem, [](auto...) { return 1; }).gt(0);
    const Tensor scores = heads.query.bmm(heads.key.mT()).mul(problem.attention.scale).where(visible, -infinity);
    const Tensor wanted = reference(heads, visible, scores).transpose(0, 1);
    backpropagate(wanted, problem.out_gradient);
    EXPECT_TRUE(is_close(problem.out, wanted, tolerance));
    EXPECT_TRUE(is_close(problem.log_sum, scores.logsumexp(2).t(), tolerance));
    EXPECT_TRUE(is_close(problem.gradients.query, leaves.query.grad(), tolerance));
    EXPECT_TRUE(is_close(problem.gradients.key, leaves.key.grad(), tolerance));
    EXPECT_TRUE(is_close(problem.gradients.value, leaves.value.grad(), tolerance));
  }

  std::unique_ptr<Kernels> kernels = make_portable_kernels();
  RandomTensors random;
};

TEST_F(Portable, MatmulSumsSixteenBitFactorsInFp32) {
  const Tensor a = random.fp32({70, 9}).to(at::kBFloat16).t();
  const Tensor b = random.fp32({70, 5}).to(at::kBFloat16);
  const Tensor product = a.to(at::kDouble).mm(b.to(at::kDouble));
  const Tensor out = blank({9, 5});
  kernels->matmul(a, b, out, false);
  EXPECT_TRUE(is_close(out, product, tolerance));
  kernels->matmul(a, b, out, true);
  EXPECT_TRUE(is_close(out, product.mul(2), tolerance));
}

TEST_F(Portable, NormsMatchATen) {
  for (const NormKind kind : {NormKind::rms, NormKind::layer}) {
    const bool has_bias = kind == NormKind::layer;
    const Norm norm{kind, 1e-2, random.fp32({19}), has_bias ? random.fp32({19}) : Tensor()};
    const Tensor x = random.fp32({7, 19}).add(1);
    const Tensor branch = random.fp32(x.sizes());
    const Tensor upstream = random.fp32(x.sizes());
    const Tensor residual = random.fp32(x.sizes());
    const Tensor sum = blank_like(x);
    const Tensor out = blank_like(x);
    const Tensor statistics = blank({7, 2});
    const NormGradients gradients{blank_like(x), blank({19}).fill_(1), blank({19}).fill_(1)};
    kernels->norm(norm, x, branch, sum, out, statistics);
    kernels->norm_backward(norm, sum, statistics, upstream, residual, gradients);

    const Tensor input = leaf(x.add(branch));
    const Tensor weight = leaf(norm.weight);
    const Tensor wanted = has_bias ? at::layer_norm(input, {19}, weight, leaf(norm.bias), norm.eps)
                                   : at::rms_norm(input, {19}, weight, norm.eps);
    backpropagate(wanted, upstream);
    EXPECT_TRUE(is_close(out, wanted, tolerance));
    EXPECT_TRUE(is_close(gradients.input, input.grad().add(residual), tolerance));
    EXPECT_TRUE(is_close(gradients.weight, weight.grad().add(1), tolerance));
    EXPECT_TRUE(is_close(gradients.bias, upstream.sum(0).add(1), tolerance));
  }
}

TEST_F(Portable, RotaryIsAComplexProductAndCanBeUndone) {
  const auto as_complex = [](const Tensor& x) { return at::complex(x.narrow(-1, 0, 5), x.narrow(-1, 5, 5)); };
  const Tensor x = random.fp32({4, 3, 10});
  const Tensor angles = random.fp32({4, 10});
  const Tensor turns = as_complex(angles).unsqueeze(1);
  const Tensor out = x.clone();
  kernels->rotary(out, angles, false, out);
  EXPECT_TRUE(as_complex(out).allclose(as_complex(x).mul(turns), tolerance));
  kernels->rotary(x, angles, true, out);
  EXPECT_TRUE(as_complex(out).allclose(as_complex(x).mul(turns.conj()), tolerance));
}

TEST_F(Portable, ActivationsMatchATen) {
  const std::vector<std::pair<Activation, Tensor (*)(const Tensor&)>> references{
      {Activation::silu, [](const Tensor& x) { return at::silu(x); }},
      {Activation::gelu, [](const Tensor& x) { return at::gelu(x); }},
      {Activation::gelu_tanh, [](const Tensor& x) { return at::gelu(x, "tanh"); }},
      {Activation::relu, [](const Tensor& x) { return x.relu(); }}};
  for (const auto& [activation, reference] : references) {
    const Tensor x = random.fp32({5, 31}, 3);
    const Tensor up = random.fp32(x.sizes());
    const Tensor upstream = random.fp32(x.sizes());
    const Tensor exact_x = leaf(x);
    const Tensor exact_up = leaf(up);
    const Tensor wanted = reference(exact_x).mul(exact_up);
    backpropagate(wanted, upstream);
    const Tensor out = blank_like(x);
    kernels->activate(activation, x, up, out);
    kernels->activate_backward(activation, x, up, upstream, x, up);
    EXPECT_TRUE(is_close(out, wanted, tolerance));
    EXPECT_TRUE(is_close(x, exact_x.grad(), tolerance));
    EXPECT_TRUE(is_close(up, exact_up.grad(), tolerance));
  }
}

TEST_F(Portable, DropoutFollowsTheScalarMask) {
  const Dropout dropout = random.dropout(0.25, 9);
  const Tensor out = blank({9, 500}).fill_(1);
  kernels->dropout(dropout, out, out);
  const auto cells = out.accessor<float, 2>();
  for (int row = 0; row < 9; ++row) {
    for (int column = 0; column < 500; ++column) {
      ASSERT_FLOAT_EQ(cells[row][column], dropout_factor(dropout, dropout.site, row, column));
    }
  }
  EXPECT_NEAR(out.mean().item<double>(), 1, 0.03);
}

TEST_F(Portable, AttentionMatchesATen) {
  // A segment longer than a chunk, one that shares its keys, and keys that none sees.
  const std::vector<AttentionSegment> segments{{0, 5, 0, 5}, {5, 270, 5, 280}, {275, 9, 3, 30}};
  for (const Attention& attention :
       {Attention{segments, 0.3}, Attention{segments, 0.3, false}, Attention{segments, 0.3, true, 11}}) {
    check_attention(
        {random, attention, 290, 4, 2, 6}, [](const QueryKeyValue& heads, const Tensor& visible, const Tensor&) {
          return at::scaled_dot_product_attention(heads.query, heads.key, heads.value, visible, 0, false, 0.3);
        });
  }
}

TEST_F(Portable, AttentionDropoutFollowsTheScalarMask) {
  const Attention attention{{{0, 7, 0, 7}, {7, 260, 7, 263}}, 0.5, true, 40, {.rate = 0.3}, 2};
  const AttentionCase problem(random, attention, 270, 4, 2, 6);
  const Dropout& dropout = problem.attention.dropout;
  const Tensor factors = dense_pattern(problem, [&](std::int64_t head, std::int64_t row, std::int64_t column) {
    return dropout_factor(dropout, dropout_mask::head_site(dropout.site, attention.first_head + head), row, column);
  });
  check_attention(problem, [&](const QueryKeyValue& heads, const Tensor&, const Tensor& scores) {
    return scores.softmax(2).mul(factors).bmm(heads.value);
  });
}

TEST_F(Portable, CrossEntropyMatchesATenAlsoWhenTheVocabularyIsSplit) {
  const Tensor logits = random.fp32({12, 50}, 3);
  const Tensor targets = random.integers(12, 0, 50);
  const Tensor exact = leaf(logits);
  const Tensor losses = at::cross_entropy_loss(exact, targets, {}, at::Reduction::None);
  losses.sum().mul(0.25).backward();

  const CrossEntropy whole{logits.clone(), targets, blank({12}), false, blank({12}), 0.25};
  kernels->cross_entropy(whole);
  EXPECT_TRUE(is_close(whole.log_sum.sub(whole.target_logit), losses, tolerance));
  EXPECT_TRUE(is_close(whole.logits, exact.grad(), tolerance));

  const CrossEntropy part{
      logits.narrow(1, 20, 15).contiguous(), targets.sub(20), whole.log_sum, true, blank({12}), 0.25};
  kernels->cross_entropy(part);
  EXPECT_TRUE(is_close(part.logits, exact.grad().narrow(1, 20, 15), tolerance));
  EXPECT_TRUE(part.target_logit.equal(whole.target_logit.mul(targets.ge(20)).mul(targets.lt(35))));
}

TEST_F(Portable, OptimizersMatchATen) {
  const UpdateTensors tensors{random.fp32({6, 7}), blank({42}), blank({42}, at::kBFloat16)};
  const Tensor exact = tensors.master.flatten().to(at::kDouble);
  const Tensor state = blank({3, 42}).zero_();
  const Tensor exact_state = state.to(at::kDouble);
  for (int count = 1; count <= 3; ++count) {
    const Tensor gradient = random.fp32({42});
    const Tensor scaled = gradient.to(at::kDouble).mul(0.5);
    tensors.gradient.copy_(gradient);
    kernels->adamw({0.1, 0.9, 0.95, 1e-2, 0.2, count, 0.5}, tensors, state[0], state[1]);
    at::_fused_adamw_({exact}, {scaled}, {exact_state[0]}, {exact_state[1]}, {}, {blank({}).fill_(count)}, 0.1, 0.9,
                      0.95, 0.2, 1e-2, false, false);
    tensors.gradient.add_(gradient);
    kernels->sgd({0.1, 0.8, 0.2, 0.5}, tensors, state[2]);
    at::_fused_sgd_({exact}, {scaled}, {exact_state[2]}, 0.2, 0.8, 0.1, 0, false, false, count == 1);
  }
  EXPECT_TRUE(is_close(tensors.master.flatten(), exact, tolerance));
  EXPECT_TRUE(tensors.working.equal(tensors.master.flatten().to(at::kBFloat16)));
  EXPECT_FALSE(tensors.gradient.any().item<bool>());
}

TEST_F(Portable, SumOfSquaresOutgrowsFp32) {
  const Tensor total = blank({}, at::kDouble).fill_(0x1p200);
  kernels->add_sum_of_squares(blank({3}).fill_(0x1p100), total);
  EXPECT_EQ(total.item<double>(), 0x1p202);
}

}  // namespace
}  // namespace keel::testing
