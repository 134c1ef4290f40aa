#include "cli/check_command.h"

#include "config/validation.h"

namespace keel {

ExitStatus run_check(const CheckCommand& command) {
  validate(import_run(command.request, ImportPurpose::run));
  return ExitStatus::done;
}

}  // namespace keel
