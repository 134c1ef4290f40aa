#include "checkpoint/export/tensor_forms.h"

#include <ATen/ops/empty.h>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "nn/tuning/tensor_names.h"

namespace keel {
namespace {

constexpr int tensor_forms_version = 1;

Json read_tensor_forms(const Checkpoint& checkpoint) {
  const fs::path file = checkpoint.folder() / model_files_name / tensor_forms_name;
  if (!fs::exists(file)) return Json::object();
  Json record = read_json_object(file);
  if (record.value("version", Json()) == tensor_forms_version) return record;
  throw bad_input("{} is of a later format than version {}. Use a newer keel.", file.string(), tensor_forms_version);
}

/// The stack that starts with `first`, which is a weight or a bias of expert 0's gate_proj or down_proj.
ExportedTensor stack_from(const ExportedTensor& first, const ExpertName& name, const TensorSources& sources,
                          const std::string& storage) {
  const bool is_transposed = storage != "stacked";
  const bool is_gated = name.projection.starts_with("gate_proj.");
  const std::string ending = name.projection.substr(name.projection.find('.'));
  const std::string module = name.feed_forward + "experts.";
  const auto projections = is_gated ? std::vector{"gate_proj", "up_proj"} : std::vector{"down_proj"};
  ExportedTensor stack{first.entry, {}, is_transposed ? std::ssize(projections) : 0, storage == "interleaved"};
  stack.entry.name = module + (is_gated ? "gate_up_proj" : "down_proj") + (ending == ".bias" ? "_bias" : "");
  std::int64_t experts = 0;
  for (; sources.contains(fmt::format("{}{}.{}", module, experts, name.projection)); ++experts) {
    for (const char* projection : projections)
      stack.parts.push_back(fmt::format("{}{}.{}{}", module, experts, projection, ending));
  }
  Shape& shape = stack.entry.shape;
  shape[0] *= std::ssize(projections);
  if (is_transposed) std::ranges::reverse(shape);
  shape.insert(shape.begin(), experts);
  return stack;
}

}  // namespace

void record_tensor_forms(ModelFiles& files, const Architecture& architecture, const Model& model) {
  Json record = Json::object();
  for (const auto& parameter : model.parameters) {
    if (parameter->spec.dtype != at::kFloat) continue;
    for (const ParameterSpec& member : members_of(parameter->spec)) record["fp32"].push_back(member.name);
  }
  constexpr std::array storages{"apart", "stacked", "transposed", "interleaved"};
  if (architecture.expert_storage != ExpertStorage::apart)
    record["experts"] = storages.at(static_cast<std::size_t>(architecture.expert_storage));
  if (record.empty()) return;
  record["version"] = tensor_forms_version;
  files[tensor_forms_name] = record.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::int64_t ExportedTensor::bytes() const {
  return elements_in(entry.shape) *
         static_cast<std::int64_t>(c10::elementSize(dtype_from_safetensors(entry.dtype).value()));
}

std::vector<ExportedTensor> list_exported_tensors(const Checkpoint& checkpoint, const TensorSources& sources,
                                                  at::ScalarType dtype) {
  const Json record = read_tensor_forms(checkpoint);
  const auto in_fp32 = record.value("fp32", std::set<std::string>());
  const std::string storage = record.value("experts", "");
  std::vector<ExportedTensor> tensors;
  for (const auto& [name, source] : sources) {
    const ExportedTensor alone{
        {name, safetensors_name(in_fp32.contains(source) ? at::kFloat : dtype), checkpoint.shapes().at(source)},
        {name}};
    // An adapter's tensors go by other names than their sources.
    const std::optional<ExpertName> expert = storage.empty() || name != source ? std::nullopt : split_expert_name(name);
    if (!expert) {
      tensors.push_back(alone);
    } else if (name == expert->feed_forward + "experts.0." + expert->projection &&
               !expert->projection.starts_with("up_proj.")) {
      tensors.push_back(stack_from(alone, *expert, sources, storage));
    }
  }
  return tensors;
}

PartWriter::PartWriter(const ExportedTensor& tensor, SafetensorsWriter& writer) : writer_(writer) {
  if (tensor.transposed == 0) return;
  const Shape& shape = tensor.entry.shape;
  const std::int64_t inputs = shape.size() > 2 ? shape[1] : 1;
  expert_ = at::empty({inputs, shape.back()}, dtype_from_safetensors(tensor.entry.dtype).value());
  by_part_ = tensor.is_interleaved ? expert_.view({inputs, -1, tensor.transposed})
                                   : expert_.view({inputs, tensor.transposed, -1}).transpose(1, 2);
}

void PartWriter::add_rows(Range rows, const Tensor& values) const {
  if (!expert_.defined()) return writer_.append(values);
  columns_in(by_part_.select(2, part_), rows).copy_(values.view({rows.size(), -1}).t());
}

void PartWriter::end_part() {
  if (!expert_.defined() || ++part_ < by_part_.size(2)) return;
  writer_.append(expert_);
  part_ = 0;
}

}  // namespace keel
