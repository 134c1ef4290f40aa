// The workspaces that a rehearsal of the CUDA kernels takes.
#include <ATen/ops/empty.h>
#include <gtest/gtest.h>

#include "kernels/expert_kernels.h"
#include "plan/rehearsal/metered_kernels.h"
#include "plan/rehearsal/shape_kernels.h"

namespace keel::testing {
namespace {

constexpr std::int64_t mebibyte = 1 << 20;

std::int64_t workspace_on(const std::string& card, const std::function<void(const Kernels&)>& call,
                          const cuda::Parts& dropped = {}) {
  const auto shape_kernels = register_shape_kernels();
  Ledger ledger(/*is_accelerator=*/true);
  Cost cost;
  Hardware hardware = accelerator_named(card);
  hardware.dropped_kernels = dropped;
  RehearsedBackEnd back_end = rehearsed_back_end(KernelChoice::automatic, hardware, 1);
  call(*make_metered_kernels(back_end, ledger, Location::device, cost));
  EXPECT_EQ(ledger.totals().live.total, 0);
  return ledger.totals().peak.total;
}

Tensor shaped(at::IntArrayRef shape, at::ScalarType dtype = at::kBFloat16) {
  return at::empty(shape, at::TensorOptions(at::kMeta).dtype(dtype));
}

TEST(CudaRehearsal, TakesFlashAttentionsWorkspaceForAnySamplesOrThatOfTheFallBack) {
  const Tensor query = shaped({8192, 8, 128});
  const Tensor key = shaped({8192, 2, 128});
  const Tensor log_sum = shaped({8192, 8}, at::kFloat);
  const auto workspace = [&](const Attention& attention, const cuda::Parts& dropped = {}) {
    const auto go_back = [&](const Kernels& kernels) {
      kernels.attend_backward(attention, {query, key, key}, query, log_sum, query, {query, key, key});
    };
    return workspace_on("h100", go_back, dropped);
  };
  const std::int64_t one_sample = workspace({{{0, 8192, 0, 8192}}});
  // In MiB: the three gradients 24, the queries' in fp32 with as much padding 64, those of ungrouped keys and
  // values 32.
  EXPECT_EQ(one_sample / mebibyte, 24 + 64 + 32);
  EXPECT_EQ(workspace({{{0, 192, 0, 192}, {192, 8000, 192, 8000}}}), one_sample) << "cuDNN takes no more";
  // Copies of the keys and values 8, and fp32 sums of their gradients 16.
  EXPECT_EQ(workspace({{{0, 192, 0, 192}, {192, 8000, 0, 8192}}}) / mebibyte, 120 + 8 + 16);
  // keel's own kernel has a note of 16 bytes for each query and head, and its lists.
  const Attention with_dropout{.segments = {{0, 8192, 0, 8192}}, .dropout = {0.1, 0, shaped({8192}, at::kLong)}};
  EXPECT_EQ(workspace(with_dropout) / mebibyte, 1);
  EXPECT_GT(workspace(with_dropout, {cuda::Part::dropout_attention}), 2 * one_sample);
}

TEST(CudaRehearsal, TakesThePortableWorkspaceOfAKernelThatWasDropped) {
  const Tensor x = shaped({1024, 1024});
  const auto activate = [&](const Kernels& kernels) { kernels.activate(Activation::silu, x, x, x); };
  EXPECT_EQ(workspace_on("h100", activate, {cuda::Part::rotary}), 0);
  EXPECT_GE(workspace_on("h100", activate, {cuda::Part::activate}), 2 * mebibyte);
}

TEST(CudaRehearsal, TakesTheResultOfAGroupedProduct) {
  const Tensor x = shaped({4096, 512});
  const Tensor gradient = shaped({4096, 1024});
  const Groups groups{shaped({8}, at::kInt), 100};
  const auto multiply = [&](const Kernels& kernels) { kernels.experts().grouped_product(gradient.t(), x, groups); };
  EXPECT_EQ(workspace_on("h100", multiply) / mebibyte, 8);
}

}  // namespace
}  // namespace keel::testing
