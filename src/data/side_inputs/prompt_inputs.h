#pragma once

#include <map>

#include "data/side_inputs/side_input_type.h"

// The files that the command line gives with a prompt.
namespace keel {

/// `paths` are by modality. The result is in the order of modalities().
std::vector<SideInput> listed_inputs(const std::map<std::string, std::vector<std::string>>& paths);

/// Loads the prompt's side inputs, and puts their tokens in the place of its markers. Returns the data of each.
std::vector<std::shared_ptr<const SideData>> load_prompt_inputs(Sample& prompt, const SideInputReaders& readers,
                                                                const Tokenizer& tokenizer);

}  // namespace keel
