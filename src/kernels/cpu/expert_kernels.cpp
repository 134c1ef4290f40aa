#include "kernels/cpu/expert_kernels.h"

#include <cstring>
#include <span>

#include "kernels/cpu/operands.h"
#include "kernels/cpu/row_loop.h"

namespace keel::cpu {
namespace {

class CpuExpertKernels final : public ExpertKernels {
 public:
  explicit CpuExpertKernels(std::optional<int> rehearsed_threads) : rehearsed_threads_(rehearsed_threads) {}

  void permute(const Tensor& x, const Tensor& sources, const Tensor& out) const override {
    const Index width = out.size(1);
    const Array from = array(x);
    const Array to = array(out);
    const Index bytes = width * to.element_bytes();
    unstaged_loop(out).run([&, rows = integers(sources)](const Stage&, Index row, Index) {
      void* copy = (to + row * width).data;
      rows[row] < 0 ? std::memset(copy, 0, bytes) : std::memcpy(copy, (from + rows[row] * width).data, bytes);
    });
  }

  void combine(const Tensor& x, const Permutation& sorted, std::int64_t first, const Tensor& out,
               bool accumulate) const override {
    const Index width = out.size(1);
    const Index top = sorted.places.size(1);
    const Array from = array(x);
    const Array to = array(out);
    const auto is_here = [first, end = first + x.size(0)](Index place) { return place >= first && place < end; };
    const RowLoop loop = unstaged_loop(out);
    const Workspace scratch(loop.crew(), loop.shares(), 2 * width);
    loop.run([&, all_places = integers(sorted.places)](const Stage&, Index row, Index share) {
      const std::span<const std::int64_t> places(all_places + row * top, top);
      if (accumulate && std::ranges::none_of(places, is_here)) return;
      float* sum = scratch.part(share);
      if (accumulate) {
        ops_.widen(to + row * width, sum, width);
      } else {
        std::fill_n(sum, width, 0.0F);
      }
      for (const Index place : places) {
        if (is_here(place))
          ops_.add(sum, as_fp32_rows(from + (place - first) * width, 0, 1, width, sum + width).data, sum, width);
      }
      ops_.narrow(sum, to + row * width, width);
    });
  }

  void activate(Activation activation, const Tensor& gate_up, const Tensor& weights, const Tensor& out) const override {
    const Index width = out.size(1);
    const StridedArray gate(array(gate_up), width, width);
    const StridedArray up(gate.start + width, width, width);
    staged_loop(out).run([&, scales = floats(weights), to = array(out)](Stage& stage, Index row, Index) {
      float* result = stage.write(to);
      ops_.activate(activation, stage.read(gate), stage.read(up), result, width);
      ops_.scale(result, scales[row], result, width);
    });
  }

  void activate_backward(Activation activation, const Tensor& gate_up, const Tensor& weights,
                         const Tensor& out_gradient, const Tensor& weight_gradients) const override {
    const Index width = out_gradient.size(1);
    const StridedArray gate(array(gate_up), width, width);
    const StridedArray up(gate.start + width, width, width);
    const Array upstream = array(out_gradient);
    const RowLoop loop = staged_loop(out_gradient);
    const Workspace scratch(loop.crew(), loop.shares(), width);
    loop.run([&, scales = floats(weights), dots = floats(weight_gradients)](Stage& stage, Index row, Index share) {
      const float* gates = stage.read(gate);
      const float* factors = stage.read(up);
      float* of_gate = stage.write(gate);
      float* of_up = stage.write(up);
      float* result = scratch.part(share);
      float* shared = stage.change(upstream);  // the result's gradient, and then the weighted result
      ops_.activate_backward(activation, gates, factors, shared, of_gate, of_up, result, width);
      dots[row] = ops_.dot(shared, result, width);
      ops_.scale(of_gate, scales[row], of_gate, width);
      ops_.scale(of_up, scales[row], of_up, width);
      ops_.scale(result, scales[row], shared, width);
    });
  }

 private:
  RowLoop staged_loop(const Tensor& x) const {
    return {x.numel(), x.size(1), storage_of(x) == Storage::fp32, crew_of(rehearsed_threads_)};
  }

  /// For work that does not use its Stage.
  RowLoop unstaged_loop(const Tensor& x) const {
    return {x.numel(), x.size(1), /*is_fp32=*/true, crew_of(rehearsed_threads_)};
  }

  std::optional<int> rehearsed_threads_;
  const RowOps& ops_ = row_ops();
};

}  // namespace

std::unique_ptr<ExpertKernels> make_expert_kernels(std::optional<int> rehearsed_threads) {
  return std::make_unique<CpuExpertKernels>(rehearsed_threads);
}

}  // namespace keel::cpu
