#include "data/module.h"

#include <dlfcn.h>

#include "base/files.h"

namespace keel {

void* find_in_module(std::string_view path, const char* function, std::string& fault) {
  // keel's library, or the program that it is linked into. Their folders lie side by side.
  Dl_info own{};
  ::dladdr(reinterpret_cast<void*>(&find_in_module), &own);
  const fs::path file = fs::path(own.dli_fname).filename().string().starts_with("libkeel.") ? own.dli_fname : "/proc/self/exe";
  const fs::path module = (fs::canonical(file).parent_path() / path).lexically_normal();
  void* library = ::dlopen(module.c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : ::dlsym(library, function);
  if (entry == nullptr) fault = ::dlerror();
  return entry;
}

}  // namespace keel
