#pragma once

#include "keel/plugin.h"
#include "nn/blocks.h"

// The parts from which a model family is made. docs/extending/families.md walks through one.
