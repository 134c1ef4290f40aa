#pragma once

#include "engine/action.h"
#include "engine/outline.h"

namespace keel {

/// Follows a step program as it runs.
class ActionWatcher {
 public:
  virtual ~ActionWatcher() = default;
  /// An update may run several programs, of several models.
  virtual void starting_program(const Outline& /*outline*/, bool /*training*/) {}
  virtual void starting(const Action& /*action*/, const Outline& /*outline*/) {}
  virtual void finished(const Action& /*action*/, const Outline& /*outline*/) {}
};

}  // namespace keel
