// read_run_config() of keel/keel.h, which parses a command line's words.
#include "compat/import.h"
#include "keel/keel.h"
#include "launch/console.h"
#include "launch/environment.h"

namespace keel {

RunConfig read_run_config(const std::vector<std::string>& words) {
  RunFile run = import_run(sort_words(words), ImportPurpose::run);
  if (!is_supervised()) {
    for (const std::string& remark : run.remarks) Console(stderr).warn(remark);
  }
  run.config.given = run.origins;
  return run.config;
}

}  // namespace keel
