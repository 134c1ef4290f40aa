#include "methods/methods.h"

namespace keel {

void add_built_in_methods(Registry& registry) { registry.add("sft", MethodKind{make_sft}); }

}  // namespace keel
