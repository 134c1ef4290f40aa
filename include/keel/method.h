#pragma once

// For a plug-in that adds a training method: `registry.add("name", MethodKind{...})`. docs/extending/methods.md is the
// guide.
#include "keel/plugin.h"
#include "methods/method.h"
