#include "engine/parameters/packed_weights.h"

#include <ATen/ops/empty.h>

#include "nn/box.h"

namespace keel {
namespace {

std::int64_t rows_in_a_step(const PackedRows& form) { return std::max<std::int64_t>(1, (1 << 16) / form.width()); }

}  // namespace

PackedWeights::PackedWeights(const ParameterSpec& spec, Range elements, Tensor bytes, at::ScalarType dtype,
                             const Device& device)
    : spec_(spec),
      form_(spec),
      rows_(rows_of(spec.box, {elements.begin / spec.box[1].size(), elements.end / spec.box[1].size()})[0]),
      bytes_(std::move(bytes)),
      dtype_(dtype),
      device_(device) {}

std::int64_t PackedWeights::working_bytes(const ParameterSpec& spec) {
  // For each weight: three copies here, and what docs/extending/weight-formats.md allows a format's temporaries.
  constexpr std::int64_t bytes_per_weight = 12 + 32;
  const PackedRows form(spec);
  return std::min(spec.box[0].size(), rows_in_a_step(form)) * form.width() * bytes_per_weight;
}

std::vector<Range> PackedWeights::steps_of(Range rows) const {
  std::vector<Range> steps;
  const std::int64_t step = rows_in_a_step(form_);
  steps.reserve(divide_up(rows.size(), step));
  for (std::int64_t first = rows.begin; first < rows.end; first += step)
    steps.push_back({first, std::min(rows.end, first + step)});
  return steps;
}

Tensor PackedWeights::bytes_of(Range rows) const {
  return bytes_.narrow(0, (rows.begin - rows_.begin) * form_.row_bytes(), rows.size() * form_.row_bytes());
}

void PackedWeights::fill(const BoxVisitor& supply) const {
  const Box held{rows_, form_.columns()};
  for (const Range& chunk : row_chunks(held)) {
    const Box box = rows_of(held, chunk);
    const Tensor values = at::empty(shape_of(box), dtype_);
    supply(box, values);
    for (const Range& rows : steps_of(box[0]))
      bytes_of(rows).copy_(form_.pack(values.narrow(0, rows.begin - box[0].begin, rows.size())));
    device_.evict(bytes_of(box[0]));
  }
}

void PackedWeights::read(const Box& box, const BoxVisitor& visit) const {
  for (const Range& rows : steps_of(box[0])) {
    const Tensor held = bytes_of(rows);
    const Tensor on_host =
        held.is_cpu() ? held : device_.allocate(held.numel(), at::kByte, Location::staging, Role::buffers);
    if (!held.is_cpu()) device_.read_settled(on_host, held);
    visit({rows, box[1]}, form_.unpack(on_host, box[1], dtype_));
    device_.evict(held);
  }
}

}  // namespace keel
