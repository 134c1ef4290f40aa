#include "nn/state/statistics.h"

#include <ATen/core/grad_mode.h>

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/registry.h"
#include "base/text.h"

namespace keel {
namespace {

void check_figure(const Figure& figure, bool in_training) {
  const std::string& name = figure.name;
  if (!is_entry_name(name)) {
    throw bad_input("a statistic cannot be named `{}`. Use lower-case letters, digits, `_` and `-`.", printable(name));
  }
  const bool looks_held_out = name.starts_with("eval_") || name.starts_with("test_");
  if (name == "loss" || (in_training && (is_update_field(name) || looks_held_out)))
    throw bad_input("a statistic cannot be named `{}`, as metrics.jsonl has such a key already. Rename it.", name);
  if (!figure.compute) throw bad_input("the statistic `{}` has no `compute`. Set it.", name);
}

double merge_figures(const std::vector<double>& values, Figure::Merge merge) {
  const double sum = std::accumulate(values.begin(), values.end(), 0.0);
  // A comparison would hide a NaN.
  if (std::isnan(sum)) return sum;
  if (merge == Figure::Merge::most) return std::ranges::max(values);
  if (merge == Figure::Merge::least) return std::ranges::min(values);
  return merge == Figure::Merge::mean ? sum / static_cast<double>(values.size()) : sum;
}

}  // namespace

void Statistic::add_rows(const Pass& pass, const Tensor& values) const {
  if (!is_wanted(pass)) return;
  const at::NoGradGuard no_grad;
  const Range rows = pass.residual_rows();
  if (values.dim() != 2 || values.size(0) != rows.size() || values.size(1) != place_.size())
    throw bad_input("add_rows() takes [residual rows, {}] for this statistic. Give it that shape.", place_.size());
  const Tensor is_filler = rows_in(pass.batch.sample_of_row.eq(pass.batch.samples), rows).unsqueeze(1);
  const Tensor kept = pass.new_rows(rows.size(), place_.size(), at::kFloat).copy_(values).masked_fill_(is_filler, 0);
  // All tensor ranks compute it, as a plan rehearses only one of them.
  const Tensor terms = kept.sum(0).to(pass.sums.scalar_type());
  if (pass.mesh.layout().sequence || pass.mesh.here().tensor == 0) add(pass, terms);
}

void Statistic::add(const Pass& pass, const Tensor& terms) const {
  if (!is_wanted(pass)) return;
  if (terms.numel() != place_.size())
    throw bad_input("add() got {} terms for a statistic of size {}. Make them equal.", terms.numel(), place_.size());
  rows_in(pass.sums, place_).add_(terms.detach().flatten());
}

Statistic Statistics::declare(const StatisticSpec& spec) {
  if (spec.size < 1) throw bad_input("a statistic has size {}. Give it at least one sum.", spec.size);
  const Statistic statistic({size_, size_ + spec.size}, spec);
  size_ += spec.size;
  for (const Figure& figure : spec.figures) {
    check_figure(figure, spec.in_training);
    std::vector<Source>& sources = by_name_[figure.name];
    if (!sources.empty() && (figure.merge == Figure::Merge::none || figure.merge != sources.front().figure.merge))
      throw bad_input("two statistics are named `{}`, and cannot be merged. Rename one.", figure.name);
    sources.push_back({statistic, figure});
  }
  return statistic;
}

StatisticValues Statistics::values(std::span<const double> sums, const BatchCounts& counts, Purpose purpose) const {
  StatisticValues merged;
  for (const auto& [name, sources] : by_name_) {
    std::vector<double> each;
    for (const auto& [statistic, figure] : sources) {
      if (statistic.is_taken_for(purpose)) each.push_back(figure.compute(statistic.sums_in(sums), counts));
    }
    if (!each.empty()) merged[name] = merge_figures(each, sources.front().figure.merge);
  }
  return merged;
}

}  // namespace keel
