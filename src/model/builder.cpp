#include "model/builder.h"

namespace keel {

ModelBuilder::ModelBuilder(const Layout& layout, int tensor_rank, ModelConfig settings)
    : layout_(layout), tensor_rank_(tensor_rank), settings_(std::move(settings)) {}

Parameter* ModelBuilder::replicated(const Stored& stored) {
  return declare(stored, 0, std::nullopt, layout_.tensor, layout_.sequence);
}

Parameter* ModelBuilder::per_head(const Stored& stored) {
  return declare(stored, 0, std::nullopt, layout_.tensor, true);
}

Parameter* ModelBuilder::split(const Stored& stored, int dim, const Share& share) {
  return declare(stored, dim, share.range, share.copies, true);
}

Share ModelBuilder::share(std::int64_t count, std::int64_t width) const {
  const std::int64_t first = count * tensor_rank_ / layout_.tensor;
  if (count < layout_.tensor) return {{first * width, (first + 1) * width}, static_cast<int>(layout_.tensor / count)};
  return {{first * width, count * (tensor_rank_ + 1) / layout_.tensor * width}};
}

Parameter* ModelBuilder::declare(const Stored& stored, int dim, std::optional<Range> range, int copies,
                                 bool copies_add_up) {
  Box box = whole_box(stored.shape);
  if (stored.part) box.back() = *stored.part;
  if (range) box[dim] = {box[dim].begin + range->begin, box[dim].begin + range->end};

  const auto [first, last] = by_name_.equal_range(stored.name);
  auto found = std::find_if(first, last, [&](const auto& entry) { return entry.second->spec.box == box; });
  if (found == last) {
    ParameterSpec spec{stored.name, stored.shape, box, stored.initialiser, copies, copies > 1 && copies_add_up};
    found = by_name_.emplace(stored.name,
                             model_.parameters.emplace_back(std::make_unique<Parameter>(std::move(spec))).get());
  }
  model_.blocks.back().parameters.push_back(found->second);
  return found->second;
}

}  // namespace keel
