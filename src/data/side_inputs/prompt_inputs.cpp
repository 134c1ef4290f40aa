#include "data/side_inputs/prompt_inputs.h"

#include "base/error.h"
#include "data/side_inputs/expansion.h"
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

std::vector<std::shared_ptr<const SideData>> load_prompt_inputs(Sample& prompt, const SideInputReaders& readers,
                                                                const Tokenizer& tokenizer) {
  const std::string flags = list_modalities("--{name}", "and");
  for (const SideInput& input : prompt.side_inputs) {
    if (find_reader(readers, input.modality) != nullptr) continue;
    throw bad_input("{}. Leave out {}.", describe_what_is_taken(readers),
                    readers.empty() ? flags : "--" + input.modality);
  }
  if (const std::string fault = find_marker_mismatch(prompt.side_inputs, prompt.tokens); !fault.empty())
    throw bad_input("the prompt does not suit {}: {}. Give one placeholder for each file.", flags, fault);
  std::vector<LoadedInput> files;
  for (const SideInput& input : prompt.side_inputs) {
    const LoadedInput& file = files.emplace_back(find_reader(readers, input.modality)->load(input.path));
    if (!file.fault.empty()) throw bad_input("{}. Check --{}.", file.fault, input.modality);
  }
  std::vector<std::shared_ptr<const SideData>> data;
  for (const std::size_t index : order_of_markers(prompt.side_inputs, prompt.tokens)) data.push_back(files[index].data);
  Expansion(prompt.side_inputs, std::move(files), readers).expand_markers(prompt.tokens, prompt.targets, &tokenizer);
  return data;
}

}  // namespace keel
