#pragma once

#include "data/provider.h"

namespace keel {

/// All of a registry that opening data needs, without the layers that have tensors.
inline std::shared_ptr<const Registry> provider_registry() {
  const auto registry = std::make_shared<Registry>();
  add_built_in_providers(*registry);
  return registry;
}

}  // namespace keel
