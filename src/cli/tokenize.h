#pragma once

#include "tokenizer/tokenizer.h"
#include "train/observer.h"

namespace keel {

/// Reads a JSON string a line from the descriptor, and gives the observer a JSON array of ids a line. Lines are
/// answered as they arrive, so that another program can talk to it through a pipe.
void tokenize_lines(const Tokenizer& tokenizer, int descriptor, Observer& observer);

}  // namespace keel
