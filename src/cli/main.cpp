#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "cli/commands.h"

namespace {

void leave_at_once(int status, void* /*argument*/) {
  std::fflush(nullptr);
  ::_exit(status);
}

}  // namespace

int main(int argc, char** argv) {
  // LibTorch's static destructors unregister its operators one by one, which takes a good part of a short command.
  // Whatever registers after this point, such as a plug-in, still cleans up first.
  ::on_exit(leave_at_once, nullptr);
  return static_cast<int>(keel::run_command_line({argv + 1, argv + argc}));
}
