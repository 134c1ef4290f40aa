#pragma once

// The parts from which a model family is made. docs/families.md walks through one.
#include "keel/plugin.h"
#include "model/blocks.h"
#include "model/experts.h"
#include "model/rotary.h"
#include "model/tensor_parallel.h"
