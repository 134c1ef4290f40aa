#pragma once

#include "compat/section.h"

namespace keel {

/// LLaMA-Factory's `template`, and the keys that change what it prints or labels.
void read_llama_factory_template(Section& file, bool is_pretraining);

}  // namespace keel
