#pragma once

#include <string>
#include <vector>

#include "config/run_file.h"

namespace keel {

/// The words after the program's name on this process's command line.
std::vector<std::string> own_arguments();

/// Says how to start a new run from the weights of a checkpoint that this one cannot resume: as a whole command, if
/// `keel train` started this process.
std::string advise_new_run(const RunFile& run, const fs::path& checkpoint);

}  // namespace keel
