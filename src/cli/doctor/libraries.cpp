#include <gnu/libc-version.h>
#include <link.h>
#include <poll.h>
#include <torch/headeronly/version.h>

#include <fstream>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "cli/doctor/findings.h"
#include "comm/mpi/version.h"
#include "launch/launcher.h"

namespace keel {
namespace {

/// The real files of the loaded libraries whose names start in one of these ways.
std::set<fs::path> loaded_libraries(const std::vector<std::string>& starts) {
  std::vector<fs::path> all;
  ::dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* list) {
        static_cast<std::vector<fs::path>*>(list)->emplace_back(library->dlpi_name);
        return 0;
      },
      &all);
  std::set<fs::path> found;
  for (const fs::path& path : all) {
    const auto starts_name = [&](const std::string& start) { return path.filename().string().starts_with(start); };
    if (std::ranges::any_of(starts, starts_name)) found.insert(fs::weakly_canonical(path));
  }
  return found;
}

std::string list_files(const std::set<fs::path>& paths) { return join({paths.begin(), paths.end()}, ", "); }

/// LibTorch has no call that gives its version, and none in its file names. Its headers lie beside it.
std::optional<std::string> torch_series_beside(const fs::path& library) {
  std::ifstream header(library.parent_path().parent_path() / "include/torch/headeronly/version.h");
  std::vector<std::string> numbers;
  for (std::string word; header >> word;) {
    if (word == "TORCH_VERSION_MAJOR" || word == "TORCH_VERSION_MINOR") header >> numbers.emplace_back();
  }
  return numbers.size() == 2 ? std::optional(join(numbers, ".")) : std::nullopt;
}

void examine_torch(Findings& findings) {
  const std::string built = fmt::format("{}.{}", TORCH_VERSION_MAJOR, TORCH_VERSION_MINOR);
  std::string running = built;
  std::set<fs::path> folders;
  for (const fs::path& library : loaded_libraries({"libtorch_", "libc10"})) {
    folders.insert(library.parent_path());
    if (const std::string series = torch_series_beside(library).value_or(built); series != built) running = series;
  }
  findings.facts.push_back({"LibTorch", running, true});
  findings.facts.push_back({"LibTorch's folder", list_files(folders)});
  if (running != built) {
    findings.problems.push_back(fmt::format(
        "keel was built with LibTorch {} but loads {}. Build it again, or correct LD_LIBRARY_PATH.", built, running));
  } else if (folders.size() > 1) {
    findings.problems.push_back(
        fmt::format("LibTorch's parts come from several folders: {}. Correct LD_LIBRARY_PATH "
                    "or LD_PRELOAD.",
                    list_files(folders)));
  }
}

std::string first_line_of(const std::vector<std::string>& command) {
  constexpr int patience_milliseconds = 10'000;
  Process process({.name = command[0], .command = command});
  pollfd polled{.fd = process.output().descriptor(), .events = POLLIN};
  while (!process.output().at_end() && ::poll(&polled, 1, patience_milliseconds) > 0) {
    if (const std::vector<std::string> lines = process.output().read(); !lines.empty()) return printable(lines[0]);
  }
  return "gives no version";
}

void examine_mpi(Findings& findings, bool asks_launcher) {
  const std::optional<mpi::Version> version = mpi::version();
  findings.facts.push_back({"MPI", version ? version->running : "not built in", true});
  if (!version) return;
  const auto is_other_series = [&](const std::string& text) {
    return !version->built.empty() && text.find(" " + version->built + ".") == std::string::npos &&
           text.find(" v" + version->built + ".") == std::string::npos;
  };
  if (is_other_series(version->running)) {
    findings.problems.push_back(
        fmt::format("keel was built with Open MPI {} but loads {}. Build it again, or correct LD_LIBRARY_PATH.",
                    version->built, version->running));
  }
  if (!asks_launcher) return;
  try {
    const std::string launcher = first_line_of({find_mpirun(), "--version"});
    findings.facts.push_back({"Launcher", launcher});
    if (is_other_series(launcher))
      throw failure("{} ({}) does not belong to the library, {}.", find_mpirun(), launcher, version->running);
  } catch (const Error& error) {
    findings.problems.push_back(fmt::format("{} KEEL_MPIRUN names the mpirun to use.", error.what()));
  }
}

}  // namespace

void examine_libraries(Findings& findings, bool asks_launcher) {
  findings.facts.push_back({"keel", KEEL_VERSION, true});
  findings.facts.push_back({"Compiler", __VERSION__});
  findings.facts.push_back({"C library", fmt::format("glibc {}", ::gnu_get_libc_version())});
  examine_torch(findings);
  examine_mpi(findings, asks_launcher);
  const std::set<fs::path> openmp = loaded_libraries({"libgomp", "libomp.", "libiomp"});
  findings.facts.push_back({"OpenMP", list_files(openmp)});
  if (openmp.size() > 1) {
    findings.problems.push_back(
        fmt::format("several OpenMP runtimes are loaded, and will fight over the cores: {}. Keep one, through "
                    "LD_LIBRARY_PATH or LD_PRELOAD.",
                    list_files(openmp)));
  }
}

}  // namespace keel
