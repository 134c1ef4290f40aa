#include "device/offload_file.h"

#include <ATen/ops/from_blob.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <system_error>

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"

namespace keel {

OffloadFile::OffloadFile(const fs::path& folder) : folder_(folder) {
  make_folder(folder);
  std::string name = folder / "keel-offload-XXXXXX";
  descriptor_ = ::mkostemp(name.data(), O_CLOEXEC);
  if (descriptor_ < 0) {
    throw bad_input("cannot create a file in {}: {}. Choose another memory.offload_dir.", folder.string(),
                    std::generic_category().message(errno));
  }
  ::unlink(name.c_str());
}

OffloadFile::~OffloadFile() {
  for (const auto& [address, bytes] : mappings_) ::munmap(address, bytes);
  ::close(descriptor_);
}

at::Tensor OffloadFile::zeros(std::int64_t count, at::ScalarType dtype) {
  const std::int64_t bytes =
      round_up(count * static_cast<std::int64_t>(c10::elementSize(dtype)), ::sysconf(_SC_PAGESIZE));
  // A write to a mapping with no disk block behind it would kill the process.
  const int error = ::posix_fallocate(descriptor_, size_, bytes);
  void* data = error == 0 ? ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, size_) : MAP_FAILED;
  if (data == MAP_FAILED) {
    throw Error(
        ExitStatus::does_not_fit,
        fmt::format("cannot offload more than {} to {}: {}. Choose another memory.offload_dir.", format_bytes(size_),
                    folder_.string(), std::generic_category().message(error != 0 ? error : errno)));
  }
  size_ += bytes;
  mappings_.emplace(static_cast<char*>(data), bytes);
  return at::from_blob(data, {count}, dtype);
}

void OffloadFile::evict(const at::Tensor& tensor) const {
  if (!tensor.is_cpu() || !mappings_.contains(static_cast<char*>(tensor.storage().mutable_data()))) return;
  char* first = static_cast<char*>(tensor.data_ptr());
  const std::size_t into_page = reinterpret_cast<std::uintptr_t>(first) % ::sysconf(_SC_PAGESIZE);
  ::madvise(first - into_page, tensor.nbytes() + into_page, MADV_DONTNEED);
}

}  // namespace keel
