#pragma once

// All that a plug-in needs, apart from the layers of a model. docs/library.md is the guide.
#include "base/error.h"
#include "base/registry.h"
#include "keel/version.h"
#include "model/hf_config.h"
#include "optim/optimizer.h"

namespace keel {

/// The run file's `plugin_options`. Read them all while registering: one that no plug-in reads is an error.
using Options = HfConfig;

}  // namespace keel

/// Starts the one function of a plug-in, which adds its entries: `KEEL_PLUGIN(registry, options) { ... }`.
/// keel reads the stamp from the file before it runs any of the plug-in's code.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define KEEL_PLUGIN(registry, options)                                                                      \
  extern "C" [[gnu::visibility("default"), gnu::section(".keel_stamp")]] const char keel_stamp[] = KEEL_STAMP; \
  extern "C" [[gnu::visibility("default")]] void keel_register(keel::Registry& registry,                    \
                                                               [[maybe_unused]] const keel::Options& options)
// NOLINTEND(bugprone-macro-parentheses)
