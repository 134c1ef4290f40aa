#include "run/source/unlearnt_tokens.h"

#include <cmath>

namespace keel {
namespace {

using TableRow = std::vector<float>;

constexpr std::int64_t rows_compared = 64;
/// As a share of a usual row's length, or of its distance from the mean. ChatML's markers lie 0.03 from their twins in
/// SmolLM2-135M, and 0.17 in its Instruct model.
constexpr double negligible_share = 0.1;
constexpr std::int64_t most_tokens_read = std::int64_t{1} << 26;

TableRow row_of(const SourceTensor& table, std::int64_t id) {
  const at::Tensor values = table.values({{id, id + 1}, {0, table.shape[1]}});
  return {values.data_ptr<float>(), values.data_ptr<float>() + values.numel()};
}

double distance_between(const TableRow& a, const TableRow& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
  return std::sqrt(sum);
}

double median_distance(const std::vector<TableRow>& rows, const TableRow& from) {
  std::vector<double> distances;
  distances.reserve(rows.size());
  for (const TableRow& row : rows) distances.push_back(distance_between(row, from));
  std::ranges::sort(distances);
  return distances[distances.size() / 2];
}

}  // namespace

std::set<std::int64_t> unlearnt_rows(const SourceTensor& table, const std::vector<std::int64_t>& added,
                                     std::optional<std::int64_t> padding) {
  const TableRow zero(table.shape[1]);
  TableRow mean = zero;
  std::vector<TableRow> usual;
  // A table is often padded with rows that no token has.
  std::map<std::int64_t, TableRow> twins{{table.shape[0] - 1, row_of(table, table.shape[0] - 1)}};
  for (std::int64_t i = 0; i < rows_compared && !added.empty(); ++i) {
    const TableRow& row = usual.emplace_back(row_of(table, i * table.shape[0] / rows_compared));
    for (std::size_t at = 0; at < row.size(); ++at) mean[at] += row[at] / rows_compared;
    const std::int64_t id = added[i * std::ssize(added) / rows_compared];
    if (!twins.contains(id)) twins[id] = row_of(table, id);
  }
  if (usual.empty()) return {};
  const double shortest = negligible_share * median_distance(usual, zero);
  const double nearest = negligible_share * median_distance(usual, mean);
  std::set<std::int64_t> unlearnt;
  for (const std::int64_t id : added) {
    const TableRow row = row_of(table, id);
    const auto is_twin = [&](const auto& other) {
      return other.first != id && distance_between(row, other.second) < nearest;
    };
    if (distance_between(row, zero) < shortest ? id != padding : std::ranges::any_of(twins, is_twin))
      unlearnt.insert(id);
  }
  return unlearnt;
}

std::set<std::int64_t> tokens_in_use(const Dataset& data, std::set<std::int64_t> tokens) {
  const std::int64_t most_samples = divide_up(most_tokens_read, std::max<std::int64_t>(data.longest(), 1));
  const std::int64_t stride = divide_up(data.size(), most_samples);
  std::set<std::int64_t> found;
  for (std::int64_t index = 0; index < data.size() && !tokens.empty(); index += stride) {
    const Sample sample = data.sample(index);
    for (const std::vector<TokenId>* ids : {&sample.tokens, &sample.targets}) {
      for (const TokenId id : *ids) found.insert(tokens.extract(id));
    }
  }
  return found;
}

}  // namespace keel
