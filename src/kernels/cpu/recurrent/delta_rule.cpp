#include "kernels/cpu/recurrent/delta_rule.h"

#include <vector>

#include "kernels/cpu/recurrent/delta_chunk.h"
#include "kernels/cpu/tasks.h"
#include "kernels/cpu/workspace.h"

namespace keel::cpu {
namespace {

/// States of one key head's value heads.
class States {
 public:
  States(const DeltaProblem& problem, Index count, MatrixCarver& memory)
      : key_size_(problem.key_size),
        group_(problem.group_size()),
        all_(memory.take(count * group_ * key_size_, problem.value_size)) {}

  SmallMatrix at(Index number, Index member) const {
    return {all_[(number * group_ + member) * key_size_], key_size_, all_.columns};
  }

 private:
  Index key_size_;
  Index group_;
  SmallMatrix all_;
};

Range chunk_of(Range document, Index number) {
  return overlap(document, shifted({number * chunk_rows, (number + 1) * chunk_rows}, document.begin));
}

/// A worker's memory, and its way through one key head of a document.
class DeltaForward {
 public:
  DeltaForward(const DeltaProblem& problem, MatrixCarver& memory)
      : problem_(problem),
        keys_(problem, memory),
        head_(keys_, memory),
        states_(problem, 1, memory),
        out_(memory.take(chunk_rows, problem.value_size)) {}

  void run(Range document, Index key_head, Array out) {
    const Index group = problem_.group_size();
    for (Index member = 0; member < group; ++member) states_.at(0, member).clear();
    if (problem_.goes_on)
      for_each_state_row(key_head, [&](float* given, float* own) { std::copy_n(given, out_.columns, own); });
    for (Index chunk = 0; chunk * chunk_rows < document.size(); ++chunk) {
      keys_.load(key_head, chunk_of(document, chunk), /*with_queries=*/true);
      for (Index member = 0; member < group; ++member) {
        const SmallMatrix state = states_.at(0, member);
        head_.load(key_head * group + member, state);
        head_.find_outputs(state, out_);
        keys_.write(out_, out, problem_.heads, key_head * group + member);
        head_.advance(state, state);
      }
    }
    if (problem_.state != nullptr)
      for_each_state_row(key_head, [&](float* given, float* own) { std::copy_n(own, out_.columns, given); });
  }

 private:
  template <typename Visit>
  void for_each_state_row(Index key_head, const Visit& visit) const {
    const Index rows = problem_.group_size() * problem_.key_size;
    for (Index row = 0; row < rows; ++row)
      visit(problem_.state + (key_head * rows + row) * problem_.value_size, states_.at(0, 0)[row]);
  }

  const DeltaProblem& problem_;
  ChunkKeys keys_;
  ChunkHead head_;
  States states_;
  SmallMatrix out_;
};

/// Likewise. It finds the state before each chunk, and then takes the chunks from the last to the first. Members are
/// named for what they hold the gradient of.
class DeltaBackward {
 public:
  DeltaBackward(const DeltaProblem& problem, MatrixCarver& memory)
      : problem_(problem),
        keys_(problem, memory),
        head_(keys_, memory),
        of_states_(problem, 1, memory),
        of_out_(memory.take(chunk_rows, problem.value_size)),
        of_written_(memory.take(chunk_rows, problem.value_size)),
        of_surprise_(memory.take(chunk_rows, problem.value_size)),
        of_query_(memory.take(chunk_rows, problem.key_size)),
        of_key_(memory.take(chunk_rows, problem.key_size)),
        of_scores_(memory.take(chunk_rows, chunk_rows)),
        of_system_(memory.take(chunk_rows, chunk_rows)),
        term_(memory.take(chunk_rows, problem.key_size)),
        written_columns_(memory.take(problem.value_size, chunk_rows)),
        state_columns_(memory.take(problem.value_size, problem.key_size)),
        starts_(problem, divide_up(problem.capacity, chunk_rows), memory) {}

  void run(Range document, Index key_head, Array out_gradient, const DeltaArrays& gradients) {
    const Index group = problem_.group_size();
    const Index chunks = divide_up(document.size(), chunk_rows);
    find_starts(document, key_head, chunks);
    for (Index chunk = chunks - 1; chunk >= 0; --chunk) {
      keys_.load(key_head, chunk_of(document, chunk), /*with_queries=*/true);
      of_query_.clear();
      of_key_.clear();
      for (Index member = 0; member < group; ++member) {
        const Index head = key_head * group + member;
        head_.load(head, starts_.at(chunk, member));
        keys_.read(out_gradient, problem_.heads, head, of_out_);
        pass_back(starts_.at(chunk, member), of_states_.at(0, member));
        write_head(head, gradients);
      }
      const auto key_size = static_cast<float>(problem_.key_size);
      write_through_norm(of_query_, keys_.query, key_size, keys_.query_factors, gradients.query, key_head);
      write_through_norm(of_key_, keys_.key, 1, keys_.key_factors, gradients.key, key_head);
    }
  }

 private:
  void find_starts(Range document, Index key_head, Index chunks) {
    const Index group = problem_.group_size();
    for (Index member = 0; member < group; ++member) {
      starts_.at(0, member).clear();
      of_states_.at(0, member).clear();
    }
    for (Index chunk = 0; chunk + 1 < chunks; ++chunk) {
      keys_.load(key_head, chunk_of(document, chunk), /*with_queries=*/false);
      for (Index member = 0; member < group; ++member) {
        head_.load(key_head * group + member, starts_.at(chunk, member));
        head_.advance(starts_.at(chunk, member), starts_.at(chunk + 1, member));
      }
    }
  }

  float dot(const SmallMatrix& a, const SmallMatrix& b, Index row) const { return ops_.dot(a[row], b[row], a.columns); }

  /// `of_state` is of the state after the chunk, and becomes that of the one before.
  void pass_back(const SmallMatrix& state, const SmallMatrix& of_state) {
    of_log_kept_.fill(0);
    through_next_state(state, of_state);
    head_.find_scores();
    of_written_.add_product(transposed(head_.scores), of_out_);
    of_surprise_.assign_product(transposed(head_.solver), of_written_);
    through_pairs();
    for (Index row = 0; row < chunk_rows; ++row) of_beta_[row] += dot(of_surprise_, head_.surprise, row);
    of_surprise_.assign_scaled(of_surprise_, [&](Index row) { return head_.beta[row]; });
    through_recall(state, of_state);
  }

  /// Starts `of_written_`.
  void through_next_state(const SmallMatrix& state, const SmallMatrix& of_state) {
    const float* lasting = head_.between[chunk_rows - 1];
    of_written_.assign_product(keys_.key.left(), of_state);
    of_written_.assign_scaled(of_written_, [&](Index row) { return lasting[row]; });
    state_columns_.assign_transpose(of_state);
    head_.spare.assign_scaled(head_.written, [&](Index row) { return lasting[row]; });
    of_key_.add_product(head_.spare.left(), state_columns_);
    for (Index row = 0; row + 1 < chunk_rows; ++row) {
      const float term = dot(of_written_, head_.written, row);
      of_log_kept_[row] -= term;
      of_log_kept_.back() += term;
    }
    // The rows' padding holds zeros.
    of_log_kept_.back() += head_.kept.back() * ops_.dot(state.data, of_state.data, state.floats());
    ops_.scale(of_state.data, head_.kept.back(), of_state.data, of_state.floats());
  }

  /// Through the scores and the triangular system. `of_surprise_` is still that of beta times it. Starts `of_beta_`.
  void through_pairs() {
    written_columns_.assign_transpose(head_.written);
    of_scores_.assign_product(of_out_.left(), written_columns_);
    of_system_.assign_product(of_surprise_.left(), written_columns_);
    for (Index row = 0; row < chunk_rows; ++row) {
      of_beta_[row] = 0;
      for (Index earlier = 0; earlier < row; ++earlier) {
        const float of_query_key = of_scores_[row][earlier] *= head_.between[row][earlier];
        const float of_weighted = -of_system_[row][earlier] * head_.between[row][earlier];
        const float of_key_key = of_weighted * head_.beta[row];
        const float of_log = of_query_key * keys_.query_key[row][earlier] + of_key_key * keys_.key_key[row][earlier];
        of_beta_[row] += of_weighted * keys_.key_key[row][earlier];
        of_log_kept_[row] += of_log;
        of_log_kept_[earlier] -= of_log;
        of_system_[row][earlier] = of_system_[earlier][row] = of_key_key;
        of_scores_[earlier][row] = 0;
      }
      of_system_[row][row] = 0;
    }
    of_query_.add_product(of_scores_.left(), keys_.key);
    of_key_.add_product(transposed(of_scores_), keys_.query);
    of_key_.add_product(of_system_.left(), keys_.key);
  }

  /// Through the queries' and the keys' products with the state.
  void through_recall(const SmallMatrix& state, const SmallMatrix& of_state) {
    state_columns_.assign_transpose(state);
    of_out_.assign_scaled(of_out_, [&](Index row) { return head_.kept[row]; });
    term_.assign_product(of_out_.left(), state_columns_);
    for (Index row = 0; row < chunk_rows; ++row) {
      of_log_kept_[row] += dot(term_, keys_.query, row) - dot(of_surprise_, head_.recalled, row);
      ops_.add(of_query_[row], term_[row], of_query_[row], term_.columns);
    }
    head_.spare.assign_scaled(of_surprise_, [&](Index row) { return -head_.kept[row]; });
    of_key_.add_product(head_.spare.left(), state_columns_);
    of_state.add_product(transposed(keys_.query), of_out_);
    of_state.add_product(keys_.key_columns.left(), head_.spare);
  }

  void write_head(Index head, const DeltaArrays& gradients) const {
    keys_.write(of_surprise_, gradients.value, problem_.heads, head);
    double sum = 0;
    for (Index row = chunk_rows - 1; row >= 0; --row) {
      sum += of_log_kept_[row];
      if (row >= keys_.rows.size()) continue;
      const Index place = (keys_.rows.begin + row) * problem_.heads + head;
      gradients.log_decay[place] = static_cast<float>(sum);
      gradients.beta[place] = of_beta_[row];
    }
  }

  /// `unit` was made by `factors`, and `stretch` is 1 over its squared length.
  void write_through_norm(const SmallMatrix& gradient, const SmallMatrix& unit, float stretch, const PerRow& factors,
                          const StridedArray& to, Index key_head) const {
    for (Index row = 0; row < chunk_rows; ++row)
      ops_.add_scaled(unit[row], -stretch * dot(gradient, unit, row), gradient[row], gradient.columns);
    gradient.assign_scaled(gradient, [&](Index row) { return factors[row]; });
    keys_.write(gradient, to, problem_.key_heads, key_head);
  }

  const RowOps& ops_ = row_ops();
  const DeltaProblem& problem_;
  ChunkKeys keys_;
  ChunkHead head_;
  States of_states_;
  SmallMatrix of_out_;
  SmallMatrix of_written_;
  SmallMatrix of_surprise_;
  SmallMatrix of_query_;
  SmallMatrix of_key_;
  SmallMatrix of_scores_;
  SmallMatrix of_system_;
  PerRow of_beta_{};
  std::array<double, chunk_rows> of_log_kept_{};  // Its terms largely cancel.
  SmallMatrix term_;
  SmallMatrix written_columns_;
  SmallMatrix state_columns_;
  States starts_;
};

/// Each document and key head is a task, and the longest go first.
template <typename Worker, typename... Arguments>
void run_delta_tasks(const DeltaProblem& problem, Crew crew, const Arguments&... arguments) {
  MatrixCarver counter;
  [[maybe_unused]] const Worker measured(problem, counter);
  const Workspace workspace(crew, crew.threads, counter.taken());
  std::vector<Range> documents(problem.documents.begin(), problem.documents.end());
  std::ranges::stable_sort(documents, std::greater(), &Range::size);
  run_tasks(std::ssize(documents) * problem.key_heads, crew, [&](Index task, int worker) {
    MatrixCarver memory(workspace.part(worker));
    Worker(problem, memory).run(documents[task / problem.key_heads], task % problem.key_heads, arguments...);
  });
}

}  // namespace

void delta_rule(const DeltaProblem& problem, Array out, Crew crew) {
  run_delta_tasks<DeltaForward>(problem, crew, out);
}

void delta_rule_backward(const DeltaProblem& problem, Array out_gradient, const DeltaArrays& gradients, Crew crew) {
  run_delta_tasks<DeltaBackward>(problem, crew, out_gradient, gradients);
}

}  // namespace keel::cpu
