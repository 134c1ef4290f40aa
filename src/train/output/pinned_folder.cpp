#include "train/output/pinned_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/error.h"

namespace keel {
namespace {

constexpr std::string_view descriptors = "/proc/self/fd/";

}  // namespace

PinnedFolder::PinnedFolder(fs::path name)
    : first_name_(std::move(name)), descriptor_(::open(first_name_.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)) {
  if (descriptor_ < 0)
    throw bad_input("cannot open the folder {}: {}.", first_name_.string(), std::generic_category().message(errno));
  path_ = fmt::format("{}{}", descriptors, descriptor_);
}

PinnedFolder::~PinnedFolder() { ::close(descriptor_); }

fs::path PinnedFolder::name() const {
  std::error_code unknown;
  const fs::path present = fs::read_symlink(path_, unknown);
  return leads_to(first_name_, descriptor_) || !leads_to(present, descriptor_) ? first_name_ : present;
}

std::string PinnedFolder::reword(std::string_view message) const {
  std::string text;
  for (std::size_t at = 0; (at = message.find(descriptors)) != std::string_view::npos;) {
    text.append(message.substr(0, at)).append(name());
    message.remove_prefix(std::min(message.find_first_not_of("0123456789", at + descriptors.size()), message.size()));
    if (text.ends_with('/') && message.starts_with('/')) text.pop_back();
  }
  return text.append(message);
}

bool leads_to(const fs::path& path, int descriptor) {
  struct stat named{};
  struct stat open{};
  return ::stat(path.c_str(), &named) == 0 && ::fstat(descriptor, &open) == 0 && named.st_dev == open.st_dev &&
         named.st_ino == open.st_ino;
}

}  // namespace keel
