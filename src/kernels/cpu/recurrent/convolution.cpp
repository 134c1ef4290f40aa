#include "kernels/cpu/recurrent/convolution.h"

#include <algorithm>

#include "kernels/cpu/gemm/lookahead.h"
#include "kernels/cpu/row_ops.h"
#include "kernels/cpu/tasks.h"
#include "kernels/cpu/workspace.h"

namespace keel::cpu {
namespace {

/// A task takes so many columns through all the rows, so it alone sums their weights' gradients.
constexpr Index strip_width = 512;

class Strip {
 public:
  static Index scratch_size(const ConvolutionProblem& problem) { return (4 * problem.taps + 2) * strip_width; }

  Strip(const ConvolutionProblem& problem, Index number, Carver memory)
      : problem_(problem),
        columns_(overlap({number * strip_width, (number + 1) * strip_width}, {0, problem.width})),
        size_(columns_.size()),
        weights_(take_taps(memory)),
        weight_sums_(take_taps(memory)),
        inputs_(take_taps(memory)),
        input_sums_(take_taps(memory)),
        inner_(memory.take(strip_width)),
        upstream_(memory.take(strip_width)) {
    ops_.widen(problem.weight + columns_.begin * problem.taps, inputs_.data, size_ * problem.taps);
    for_each_weight([&](Index stored, Index back, Index column) { weights_[back][column] = inputs_.data[stored]; });
  }

  void forward(const StridedArray& out) const {
    for (const Range& document : problem_.documents) {
      for (Index row = document.begin; row < document.end; ++row) {
        sum_taps(row, document);
        ops_.activate(problem_.activation, inner_, nullptr, inner_, size_);
        ops_.narrow(inner_, at(out, row), size_);
      }
    }
  }

  void backward(const StridedArray& gradient, float* weight_gradient) const {
    std::fill(weight_sums_[0], weight_sums_[problem_.taps], 0.0F);
    for (const Range& document : problem_.documents) {
      // A row's gradient is complete once the last row that sees it has had its turn.
      for (Index row = document.begin; row < document.end + problem_.taps - 1; ++row) {
        if (row < document.end) pass_back(gradient, row, document);
        const Index complete = row - problem_.taps + 1;
        if (complete >= document.begin) ops_.narrow(in_ring(input_sums_, complete), at(gradient, complete), size_);
      }
    }
    if (weight_gradient == nullptr) return;
    float* own = weight_gradient + columns_.begin * problem_.taps;
    for_each_weight([&](Index stored, Index back, Index column) { own[stored] += weight_sums_[back][column]; });
  }

 private:
  Rows take_taps(Carver& memory) const { return {memory.take(problem_.taps * strip_width), strip_width}; }
  Array at(const StridedArray& x, Index row) const { return x.at(row * problem_.width + columns_.begin); }
  float* in_ring(Rows ring, Index row) const { return ring[row % problem_.taps]; }
  Index reach(Index row, Range document) const { return std::min(problem_.taps, row - document.begin + 1); }

  template <typename Visit>
  void for_each_weight(const Visit& visit) const {
    for (Index column = 0; column < size_; ++column) {
      for (Index back = 0; back < problem_.taps; ++back) visit((column + 1) * problem_.taps - 1 - back, back, column);
    }
  }

  /// Rows lie too far apart for the hardware to fetch them.
  void read(const StridedArray& x, Index row, Range document, float* to) const {
    constexpr Index rows_ahead = 2;
    if (row + rows_ahead < document.end) Lookahead(at(x, row + rows_ahead), 0, 1, size_).fetch_all();
    ops_.widen(at(x, row), to, size_);
  }

  void sum_taps(Index row, Range document) const {
    read(problem_.x, row, document, in_ring(inputs_, row));
    std::fill_n(inner_, size_, 0.0F);
    for (Index back = 0; back < reach(row, document); ++back)
      ops_.multiply_add(weights_[back], in_ring(inputs_, row - back), inner_, size_);
  }

  void pass_back(const StridedArray& gradient, Index row, Range document) const {
    sum_taps(row, document);
    read(gradient, row, document, upstream_);
    ops_.activate_backward(problem_.activation, inner_, nullptr, upstream_, upstream_, nullptr, nullptr, size_);
    std::fill_n(in_ring(input_sums_, row), size_, 0.0F);
    for (Index back = 0; back < reach(row, document); ++back) {
      ops_.multiply_add(upstream_, weights_[back], in_ring(input_sums_, row - back), size_);
      ops_.multiply_add(upstream_, in_ring(inputs_, row - back), weight_sums_[back], size_);
    }
  }

  const RowOps& ops_ = row_ops();
  const ConvolutionProblem& problem_;
  Range columns_;
  Index size_;
  Rows weights_;  // by how far back they look, like their sums
  Rows weight_sums_;
  Rows inputs_;  // a ring of the last rows, like their gradients
  Rows input_sums_;
  float* inner_;
  float* upstream_;
};

template <typename Work>
void for_each_strip(const ConvolutionProblem& problem, Crew crew, const Work& work) {
  const Workspace workspace(crew, crew.threads, Strip::scratch_size(problem));
  run_tasks(divide_up(problem.width, strip_width), crew,
            [&](Index number, int worker) { work(Strip(problem, number, Carver(workspace.part(worker)))); });
}

}  // namespace

void convolve(const ConvolutionProblem& problem, const StridedArray& out, Crew crew) {
  for_each_strip(problem, crew, [&](const Strip& strip) { strip.forward(out); });
}

void convolve_backward(const ConvolutionProblem& problem, const StridedArray& gradient, float* weight_gradient,
                       Crew crew) {
  for_each_strip(problem, crew, [&](const Strip& strip) { strip.backward(gradient, weight_gradient); });
}

}  // namespace keel::cpu
