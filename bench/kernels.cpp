// Times each cpu kernel against the portable one, in turn, and prints their median rates.
#include "kernels/kernels.h"

#include <ATen/ops/empty.h>
#include <fmt/format.h>
#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <functional>
#include <string>

#include "kernels/cpu/cpu_kernels.h"

namespace keel {
namespace {

using Clock = std::chrono::steady_clock;

struct Options {
  at::ScalarType dtype = at::kFloat;
  std::string filter;
};

class Bench {
 public:
  explicit Bench(Options options) : options_(std::move(options)) {}

  void run() const {
    fmt::println("| {:<44} | {:<7} | {:>6} | {:>8} | {:>5} |", "Kernel", "Unit", "cpu", "portable", "Ratio");
    fmt::println("|---|---|--:|--:|--:|");
    for (const auto& [rows, inputs, outputs] : std::vector<std::array<std::int64_t, 3>>{{2048, 576, 576},
                                                                                        {2048, 576, 192},
                                                                                        {2048, 576, 1536},
                                                                                        {2048, 1536, 576},
                                                                                        {512, 576, 49152},
                                                                                        {100, 576, 1536},
                                                                                        {500, 512, 1024},
                                                                                        {4096, 2048, 2048},
                                                                                        {1, 576, 49152},
                                                                                        {2048, 1536, 8},
                                                                                        {2048, 8, 1536},
                                                                                        {2048, 64, 1536}}) {
      linear(rows, inputs, outputs);
    }
    attention(2, 1024, 9, 3, 64);
    attention(16, 128, 9, 3, 64);
    attention(64, 32, 9, 3, 64);
    attention(1, 8192, 3, 1, 64);
    attention(1, 1024, 16, 8, 128);
    row_kernels(2048, 576, 1536);
    loss(512, 49152);
    update(std::int64_t{49152} * 576);
  }

 private:
  /// Uniform numbers, copied from a short run because drawing them all takes longer than the timing.
  static Tensor random(at::IntArrayRef shape, at::ScalarType dtype) {
    const Tensor x = at::empty(shape, dtype);
    const Tensor run = at::empty({65537}, dtype).uniform_(-1, 1);
    for (const Tensor& piece : x.flatten().split(run.numel())) piece.copy_(run.narrow(0, 0, piece.numel()));
    return x;
  }
  Tensor random(at::IntArrayRef shape) const { return random(shape, options_.dtype); }

  /// `amount` is the operations or bytes of one call. `prepare` runs before each, untimed.
  void compare(
      const std::string& name, const char* unit, double amount, const std::function<void(const Kernels&)>& call,
      const std::function<void()>& prepare = [] {}) const {
    if (name.find(options_.filter) == std::string::npos) return;
    constexpr std::size_t least_pairs = 7;
    const Clock::time_point deadline = Clock::now() + std::chrono::milliseconds(400);
    std::array<std::vector<double>, 2> rates;
    while (rates[0].size() < least_pairs || Clock::now() < deadline) {
      for (std::size_t side = 0; side < rates.size(); ++side) {
        prepare();
        const Clock::time_point start = Clock::now();
        call(*back_ends_[side]);
        rates[side].push_back(amount / std::chrono::duration<double, std::nano>(Clock::now() - start).count());
      }
    }
    for (std::vector<double>& side : rates) std::ranges::sort(side);
    const double cpu = rates[0][rates[0].size() / 2];
    const double portable = rates[1][rates[1].size() / 2];
    fmt::println("| {:<44} | {:<7} | {:6.1f} | {:8.1f} | {:5.2f} |", name, unit, cpu, portable, cpu / portable);
  }

  void linear(std::int64_t rows, std::int64_t inputs, std::int64_t outputs) const {
    const Tensor x = random({rows, inputs});
    const Tensor weight = random({outputs, inputs});
    const Tensor y = random({rows, outputs});
    const Tensor x_gradient = random(x.sizes());
    const Tensor weight_gradient = random(weight.sizes(), at::kFloat);
    const auto time = [&](const char* pass, const Tensor& a, const Tensor& b, const Tensor& out, bool accumulate) {
      compare(fmt::format("matmul {} x {} x {}, {}", rows, inputs, outputs, pass), "GFLOP/s",
              2.0 * rows * inputs * outputs, [&](const Kernels& kernels) { kernels.matmul(a, b, out, accumulate); });
    };
    time("forward", x, weight.t(), y, false);
    if (rows == 1) return;
    time("input gradient", y, weight, x_gradient, false);
    time("weight gradient", y.t(), x, weight_gradient, true);
  }

  void attention(std::int64_t samples, std::int64_t length, std::int64_t heads, std::int64_t kv_heads,
                 std::int64_t size) const {
    const std::int64_t tokens = samples * length;
    Attention settings{.scale = 1 / std::sqrt(size)};
    for (std::int64_t first = 0; first < tokens; first += length)
      settings.segments.push_back({first, length, first, length});
    const auto make_three = [&] {
      return QueryKeyValue{random({tokens, heads, size}), random({tokens, kv_heads, size}),
                           random({tokens, kv_heads, size})};
    };
    const QueryKeyValue inputs = make_three();
    const QueryKeyValue gradients = make_three();
    const Tensor out = random(inputs.query.sizes());
    const Tensor upstream = random(out.sizes());
    const Tensor log_sum = random({tokens, heads}, at::kFloat);
    // One product over the visible half of the scores. There are two forward and five backward.
    const double product = 1.0 * tokens * (length + 1) * heads * size;
    const std::string name = fmt::format("attention {} x {}, {}/{} x {}", samples, length, heads, kv_heads, size);
    compare(name + ", forward", "GFLOP/s", 2 * product,
            [&](const Kernels& kernels) { kernels.attend(settings, inputs, out, log_sum); });
    compare(name + ", backward", "GFLOP/s", 5 * product, [&](const Kernels& kernels) {
      kernels.attend_backward(settings, inputs, out, log_sum, upstream, gradients);
    });
  }

  void row_kernels(std::int64_t rows, std::int64_t hidden, std::int64_t inner) const {
    const Norm norm{NormKind::rms, 1e-5, random({hidden})};
    const Tensor narrow = random({4, rows, hidden});
    const Tensor statistics = random({rows, 2}, at::kFloat);
    const NormGradients gradients{narrow[3], random({hidden}, at::kFloat)};
    compare("norm with residual", "GB/s", narrow.nbytes(), [&](const Kernels& kernels) {
      kernels.norm(norm, narrow[0], narrow[1], narrow[2], narrow[3], statistics);
    });
    compare("norm backward", "GB/s", narrow.nbytes(), [&](const Kernels& kernels) {
      kernels.norm_backward(norm, narrow[2], statistics, narrow[0], narrow[1], gradients);
    });
    const Tensor heads = narrow.view({4, rows, -1, 64});
    const Tensor angles = random({rows, 64}, at::kFloat);
    compare("rotary", "GB/s", 2.0 * heads[0].nbytes(),
            [&](const Kernels& kernels) { kernels.rotary(heads[0], angles, false, heads[3]); });
    const Tensor wide = random({5, rows, inner});
    compare("gated silu", "GB/s", 3.0 * wide[0].nbytes(),
            [&](const Kernels& kernels) { kernels.activate(Activation::silu, wide[0], wide[1], wide[2]); });
    compare("gated silu backward", "GB/s", wide.nbytes(), [&](const Kernels& kernels) {
      kernels.activate_backward(Activation::silu, wide[0], wide[1], wide[2], wide[3], wide[4]);
    });
  }

  void loss(std::int64_t rows, std::int64_t vocabulary) const {
    const Tensor logits = random({rows, vocabulary});
    const CrossEntropy tensors{logits.clone(),
                               at::empty({rows}, at::kLong).random_(vocabulary),
                               random({rows}, at::kFloat),
                               false,
                               random({rows}, at::kFloat),
                               1};
    compare(
        "cross-entropy with gradient", "GB/s", 2.0 * logits.nbytes(),
        [&](const Kernels& kernels) { kernels.cross_entropy(tensors); }, [&] { tensors.logits.copy_(logits); });
  }

  void update(std::int64_t count) const {
    const Tensor state = random({5, count}, at::kFloat).abs_();
    const Tensor total = random({}, at::kDouble);
    compare("sum of squares", "GB/s", state[0].nbytes(),
            [&](const Kernels& kernels) { kernels.add_sum_of_squares(state[0], total); });
    compare(
        "AdamW", "GB/s", 8.0 * state[0].nbytes(),
        [&](const Kernels& kernels) {
          kernels.adamw({1e-4, 0.9, 0.95, 1e-8, 0.1}, {state[0], state[1]}, state[2], state[3]);
        },
        [&] { state[1].copy_(state[4]); });
  }

  Options options_;
  // As on an accelerator, the portable products take bf16 as it is. ATen hands it to oneDNN.
  std::array<std::unique_ptr<Kernels>, 2> back_ends_{make_cpu_kernels(), make_portable_kernels(/*on_cpu=*/false)};
};

}  // namespace
}  // namespace keel

int main(int argc, char** argv) try {
  keel::Options options;
  for (const std::string& argument : std::vector<std::string>(argv + 1, argv + argc)) {
    if (argument == "--bf16") {
      options.dtype = at::kBFloat16;
    } else if (argument == "--avx2") {
      hwy::DisableTargets(HWY_AVX2 - 1);  // Better targets have lower bits.
    } else if (argument.starts_with('-')) {
      fmt::println(stderr, "usage: keel_kernel_bench [--bf16] [--avx2] [PART OF A KERNEL'S NAME]");
      return 2;
    } else {
      options.filter = argument;
    }
  }
  keel::Bench(options).run();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
