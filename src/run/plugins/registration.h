#pragma once

#include <functional>

namespace keel {

class HfConfig;
class Registry;

/// The run file's `plugin_options`. Read them all while registering: one that nothing reads is an error.
using Options = HfConfig;

/// Adds entries to a registry.
using Registration = std::function<void(Registry&, const Options&)>;

}  // namespace keel
