#pragma once

#include <string>

#include "data/jinja/syntax.h"
#include "data/jinja/value.h"

namespace keel::jinja {

/// What the template prints. Its work is limited, and whatever it needs that is not here is bad input.
std::string render(const Node& program, Variables variables);

}  // namespace keel::jinja
