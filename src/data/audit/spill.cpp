#include "data/audit/spill.h"

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>

namespace keel {
namespace {

constexpr std::string_view partial_extension = ".partial";

}  // namespace

// Unique across machines too, since some shared file systems have no locks.
fs::path partial_name(const fs::path& entry, std::string_view part) {
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  return fmt::format("{}.{}.{}-{:x}{}", entry.string(), part, ::getpid(), now, partial_extension);
}

void remove_abandoned_entries(const fs::path& folder) {
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(24);
  std::error_code error;
  for (const fs::directory_entry& file : fs::directory_iterator(folder, error)) {
    // The folder may be one that holds other programs' files too.
    const std::string name = file.path().filename();
    const bool is_entry = name.find(".tokens.") != std::string::npos || name.find(".audit.") != std::string::npos;
    if (is_entry && name.ends_with(partial_extension) && file.last_write_time(error) < long_ago && !error)
      fs::remove(file.path(), error);
  }
}

SpillFile::SpillFile(const fs::path& beside)
    : writer(File::create(partial_name(beside, "spill"))), reader(File::open(writer.path())) {
  ::unlink(writer.path().c_str());
}

}  // namespace keel
