#pragma once

// The parts from which a model family is made. docs/extending/families.md walks through one.
#include "keel/plugin.h"
#include "nn/attention/rotary.h"
#include "nn/blocks.h"
#include "nn/moe/experts.h"
#include "nn/tensor_parallel.h"
