#pragma once

#include "models/edits/edit.h"

// Edits to the embedding and the output layer.
namespace keel {

/// Makes a tied output layer a tensor of its own.
EditStep untie_head;

/// Adds rows for the tokens that the tokenizer has beyond the model's vocabulary.
EditStep grow_vocabulary;

}  // namespace keel
