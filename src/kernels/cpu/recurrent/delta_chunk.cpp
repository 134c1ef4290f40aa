#include "kernels/cpu/recurrent/delta_chunk.h"

#include <cmath>

#include "kernels/cpu/gemm/lookahead.h"
#include "kernels/cpu/softmax_ops.h"

namespace keel::cpu {
namespace {

/// What has decayed below e^-40 is dropped, as its products would be subnormal, and slow.
float log_or_gone(double log_share) {
  constexpr double least = -40;
  return log_share < least ? -1000 : static_cast<float>(log_share);
}

void normalise(const SmallMatrix& x, float length, float eps, PerRow& factors) {
  const RowOps& ops = row_ops();
  x.assign_scaled(
      x, [&](Index row) { return factors[row] = length / std::sqrt(ops.dot(x[row], x[row], x.columns) + eps); });
}

/// Of square matrices, element by element. `out` may be `x`.
void multiply_each(const SmallMatrix& x, const SmallMatrix& factors, const SmallMatrix& out) {
  for (Index i = 0; i < chunk_rows * chunk_rows; ++i) out.data[i] = x.data[i] * factors.data[i];
}

}  // namespace

ChunkKeys::ChunkKeys(const DeltaProblem& whole, MatrixCarver& memory)
    : problem(whole),
      query(memory.take(chunk_rows, whole.key_size)),
      key(memory.take(chunk_rows, whole.key_size)),
      key_columns(memory.take(whole.key_size, chunk_rows)),
      query_key(memory.take(chunk_rows, chunk_rows)),
      key_key(memory.take(chunk_rows, chunk_rows)) {}

void ChunkKeys::read(const StridedArray& x, Index heads, Index head, const SmallMatrix& to) const {
  const RowOps& ops = row_ops();
  const Array first = x.at((rows.begin * heads + head) * to.columns);
  const Index stride = heads * to.columns + x.gap;
  Lookahead(first, stride, rows.size(), to.columns).fetch_all();
  for (Index row = 0; row < rows.size(); ++row) ops.widen(first + row * stride, to[row], to.columns);
  std::fill(to[rows.size()], to[chunk_rows], 0.0F);
}

void ChunkKeys::write(const SmallMatrix& from, const StridedArray& x, Index heads, Index head) const {
  const RowOps& ops = row_ops();
  for (Index row = 0; row < rows.size(); ++row)
    ops.narrow(from[row], x.at(((rows.begin + row) * heads + head) * from.columns), from.columns);
}

void ChunkKeys::load(Index key_head, Range own_rows, bool with_queries) {
  rows = own_rows;
  read(problem.inputs.key, problem.key_heads, key_head, key);
  normalise(key, 1, problem.eps, key_factors);
  key_columns.assign_transpose(key);
  key_key.assign_product(key.left(), key_columns);
  if (!with_queries) return;
  read(problem.inputs.query, problem.key_heads, key_head, query);
  normalise(query, 1 / std::sqrt(static_cast<float>(problem.key_size)), problem.eps, query_factors);
  query_key.assign_product(query.left(), key_columns);
}

ChunkHead::ChunkHead(const ChunkKeys& shared, MatrixCarver& memory)
    : keys(shared),
      between(memory.take(chunk_rows, chunk_rows)),
      solver(memory.take(chunk_rows, chunk_rows)),
      scores(memory.take(chunk_rows, chunk_rows)),
      recalled(memory.take(chunk_rows, shared.problem.value_size)),
      surprise(memory.take(chunk_rows, shared.problem.value_size)),
      written(memory.take(chunk_rows, shared.problem.value_size)),
      spare(memory.take(chunk_rows, shared.problem.value_size)) {}

void ChunkHead::load_gates(Index head) {
  const DeltaProblem& problem = keys.problem;
  // In fp64, as the differences of these sums are what counts.
  std::array<double, chunk_rows> log_kept{};
  double sum = 0;
  for (Index row = 0; row < chunk_rows; ++row) {
    const Index place = (keys.rows.begin + row) * problem.heads + head;
    const bool is_token = row < keys.rows.size();
    beta[row] = is_token ? problem.inputs.beta[place] : 0;
    log_kept[row] = sum += is_token ? problem.inputs.log_decay[place] : 0;
    kept[row] = log_or_gone(sum);
    for (Index earlier = 0; earlier < chunk_rows; ++earlier)
      between[row][earlier] = log_or_gone(earlier <= row ? sum - log_kept[earlier] : -HUGE_VAL);
  }
  softmax_ops().exponentiate(kept.data(), 0, kept.data(), chunk_rows);
  softmax_ops().exponentiate(between.data, 0, between.data, between.floats());
}

/// The decays only rescale the system's rows and columns, so it is solved without them.
void ChunkHead::invert() const {
  std::fill_n(solver[0], chunk_rows, 0.0F);
  solver[0][0] = 1;
  PerRow factors{};
  for (Index row = 1; row < chunk_rows; ++row) {
    row_ops().scale(keys.key_key[row], -beta[row], factors.data(), chunk_rows);
    const SmallMatrix earlier{solver.data, row, chunk_rows};
    SmallMatrix{solver[row], 1, chunk_rows}.assign_product({.data = factors.data()}, earlier);
    solver[row][row] = 1;
  }
  multiply_each(solver, between, solver);
}

void ChunkHead::load(Index head, const SmallMatrix& state) {
  const RowOps& ops = row_ops();
  load_gates(head);
  invert();
  recalled.assign_product(keys.key.left(), state);
  recalled.assign_scaled(recalled, [&](Index row) { return kept[row]; });
  keys.read(keys.problem.inputs.value, keys.problem.heads, head, surprise);
  for (Index row = 0; row < chunk_rows; ++row) ops.add_scaled(recalled[row], -1, surprise[row], surprise.columns);
  spare.assign_scaled(surprise, [&](Index row) { return beta[row]; });
  written.assign_product(solver.left(), spare);
}

void ChunkHead::find_scores() const { multiply_each(keys.query_key, between, scores); }

void ChunkHead::find_outputs(const SmallMatrix& state, const SmallMatrix& out) const {
  find_scores();
  out.assign_product(keys.query.left(), state);
  out.assign_scaled(out, [&](Index row) { return kept[row]; });
  out.add_product(scores.left(), written);
}

void ChunkHead::advance(const SmallMatrix& state, const SmallMatrix& next) const {
  spare.assign_scaled(written, [&](Index row) { return between[chunk_rows - 1][row]; });
  row_ops().scale(state.data, kept.back(), next.data, state.floats());
  next.add_product(keys.key_columns.left(), spare);
}

}  // namespace keel::cpu
