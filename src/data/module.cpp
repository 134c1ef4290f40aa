#include "data/module.h"

#include <dlfcn.h>

#include "base/files.h"

namespace keel {

void* find_in_module(std::string_view path, const char* function, std::string& fault) {
  const fs::path module = (fs::read_symlink("/proc/self/exe").parent_path() / path).lexically_normal();
  void* library = ::dlopen(module.c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : ::dlsym(library, function);
  if (entry == nullptr) fault = ::dlerror();
  return entry;
}

}  // namespace keel
