// Files that torch.save wrote.
#include "checkpoint/formats/stored_tensors.h"
#include "checkpoint/formats/torch_file.h"
#include "checkpoint/weights/weight_files.h"
#include "target.h"

namespace keel::fuzz {
namespace {

void run_torch_file(std::string_view input, const fs::path& folder) {
  const auto file = std::make_shared<const fs::path>(write_input(folder / "pytorch_model.bin", input));
  for (const auto& [entry, strides] : read_torch_file(*file)) {
    const auto dtype = dtype_from_safetensors(entry.dtype);
    const std::int64_t elements = volume(whole_box(entry.shape));
    if (!dtype || elements == 0) continue;
    std::int64_t reach = strides.empty() ? elements : 1;
    for (std::size_t dim = 0; dim < strides.size(); ++dim) reach += (entry.shape[dim] - 1) * strides[dim];
    require(entry.offset >= 0 && reach > 0 &&
            entry.offset + reach * static_cast<std::int64_t>(c10::elementSize(*dtype)) <= std::ssize(input));
    if (!entry.shape.empty() && elements < 1 << 16)
      require(!sample_of({file, entry.offset, *dtype, whole_box(entry.shape), strides}).empty());
  }
}

}  // namespace

std::vector<Target> pickle_targets() {
  return {
      {"torch_file", [](const fs::path& /*folder*/) { return input_files("seeds", "torch_file"); }, run_torch_file}};
}

}  // namespace keel::fuzz
