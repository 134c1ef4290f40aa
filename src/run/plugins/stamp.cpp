#include "run/plugins/stamp.h"

#include <elf.h>

#include <cstring>

#include "base/error.h"

namespace keel {
namespace {

class ElfFile {
 public:
  explicit ElfFile(const fs::path& path) : file_(File::open(path)) {
    header_ = read<Elf64_Ehdr>(0);
    if (std::memcmp(header_.e_ident, ELFMAG, SELFMAG) != 0 || header_.e_ident[EI_CLASS] != ELFCLASS64 ||
        header_.e_type != ET_DYN)
      throw no_library();
  }

  /// The start of the section, up to its first zero. Empty if there is no such section.
  std::string text_in(std::string_view name) const {
    const std::uint64_t names = section(header_.e_shstrndx).sh_offset;
    for (int i = 0; i < header_.e_shnum; ++i) {
      if (text_at(names + section(i).sh_name) == name) return text_at(section(i).sh_offset);
    }
    return "";
  }

 private:
  Error no_library() const {
    return bad_input("the plug-in {} is no shared library, or is cut short. Give the .so file that its build made.",
                     file_.path().string());
  }

  std::int64_t bytes_after(std::uint64_t offset) const {
    if (offset >= static_cast<std::uint64_t>(file_.size())) throw no_library();
    return file_.size() - static_cast<std::int64_t>(offset);
  }

  template <typename Record>
  Record read(std::uint64_t offset) const {
    Record record{};
    if (bytes_after(offset) < static_cast<std::int64_t>(sizeof record)) throw no_library();
    file_.read_at(static_cast<std::int64_t>(offset), &record, sizeof record);
    return record;
  }

  Elf64_Shdr section(int index) const { return read<Elf64_Shdr>(header_.e_shoff + index * sizeof(Elf64_Shdr)); }

  std::string text_at(std::uint64_t offset) const {
    std::string text(std::min<std::int64_t>(bytes_after(offset), 128), '\0');
    file_.read_at(static_cast<std::int64_t>(offset), text.data(), std::ssize(text));
    return text.substr(0, text.find('\0'));
  }

  File file_;
  Elf64_Ehdr header_{};
};

}  // namespace

std::string read_stamp(const fs::path& library) {
  std::string stamp = ElfFile(library).text_in(".keel_stamp");
  if (stamp.empty())
    throw bad_input("{} is not a plug-in for keel. Give it a KEEL_PLUGIN function, and build it again.",
                    library.string());
  return stamp;
}

}  // namespace keel
