#include "data/side_inputs/prompt_inputs.h"

#include "base/error.h"
#include "data/side_inputs/placeholders.h"

namespace keel {

std::vector<SideInput> listed_inputs(const std::map<std::string, std::vector<std::string>>& paths) {
  std::vector<SideInput> inputs;
  for (const Modality& modality : modalities()) {
    const auto given = paths.find(std::string(modality.name));
    if (given == paths.end()) continue;
    for (const std::string& path : given->second) inputs.push_back({given->first, path});
  }
  return inputs;
}

std::vector<std::shared_ptr<const SideData>> load_prompt_inputs(Sample& prompt, const SideInputReaders& readers) {
  const std::string flags = list_modalities("--{name}", "and");
  for (const SideInput& input : prompt.side_inputs) {
    if (find_reader(readers, input.modality) != nullptr) continue;
    throw bad_input("{}. Leave out {}.", describe_what_is_taken(readers),
                    readers.empty() ? flags : "--" + input.modality);
  }
  if (const std::string fault = find_marker_mismatch(prompt.side_inputs, prompt.tokens); !fault.empty())
    throw bad_input("the prompt does not suit {}: {}. Give one placeholder for each file.", flags, fault);
  std::vector<std::shared_ptr<const SideData>> data;
  for (const std::size_t index : order_of_markers(prompt.side_inputs, prompt.tokens)) {
    SideInput& input = prompt.side_inputs[index];
    LoadedInput loaded = find_reader(readers, input.modality)->load(input.path);
    if (!loaded.fault.empty()) throw bad_input("{}. Check --{}.", loaded.fault, input.modality);
    input.tokens = {0, loaded.tokens};
    data.push_back(std::move(loaded.data));
  }
  expand_markers(prompt.side_inputs, prompt.tokens, prompt.targets);
  return data;
}

}  // namespace keel
