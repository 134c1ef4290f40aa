#pragma once

#include "engine/action.h"
#include "engine/outline.h"

namespace keel {

/// Follows a step program as it runs.
class ActionWatcher {
 public:
  virtual ~ActionWatcher() = default;
  virtual void starting(const Action& /*action*/, const Outline& /*outline*/) {}
  virtual void finished(const Action& /*action*/, const Outline& /*outline*/) {}
};

}  // namespace keel
