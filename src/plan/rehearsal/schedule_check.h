#pragma once

#include "plan/rehearsal/costs.h"

namespace keel {

/// One rank's step program, and the calls that its actions make.
struct Script {
  int rank = 0;
  Program program;
  const CostBook* book = nullptr;
};

/// Plays the scripts on the strictest transport there can be, where every call blocks until all of its group make the
/// same one. Throws, naming the ranks and the action, if calls differ, all come to wait, or one is never awaited.
/// Members of a group that have no script are taken to behave.
void check_scripts(const std::vector<Script>& scripts, const Outline& outline, const Kinds& kinds);

}  // namespace keel
