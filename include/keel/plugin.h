#pragma once

#include "base/error.h"
#include "base/random.h"
#include "base/registry.h"
#include "base/reporter.h"
#include "data/dataset.h"
#include "keel/version.h"
#include "nn/architecture/architecture.h"
#include "nn/head/losses.h"
#include "nn/parameter.h"
#include "optim/optimizer.h"

// All that a plug-in needs, apart from the layers of a model. docs/extending/library.md is the guide.

/// Starts the one function of a plug-in, which adds its entries: `KEEL_PLUGIN(registry, options) { ... }`.
/// keel reads the stamp from the file before it runs any of the plug-in's code.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define KEEL_PLUGIN(registry, options)                                                                         \
  extern "C" [[gnu::visibility("default"), gnu::section(".keel_stamp")]] const char keel_stamp[] = KEEL_STAMP; \
  extern "C" [[gnu::visibility("default")]] void keel_register(keel::Registry& registry,                       \
                                                               [[maybe_unused]] const keel::Options& options)
// NOLINTEND(bugprone-macro-parentheses)
