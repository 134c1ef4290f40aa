#include "comm/local/shared_memory.h"

#include <sys/shm.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace keel::local {

SharedMemory::SharedMemory(int id, void* address)
    : id_(id), bytes_(static_cast<char*>(address), [](char* bytes) { ::shmdt(bytes); }) {
  if (id < 0 || reinterpret_cast<std::intptr_t>(address) == -1) {
    throw failure("the ranks cannot share memory: {}. Check the limits that `ipcs -l` shows.",
                  std::generic_category().message(errno));
  }
}

SharedMemory SharedMemory::create(std::int64_t bytes) {
  const int id = ::shmget(IPC_PRIVATE, bytes, IPC_CREAT | SHM_NORESERVE | 0600);
  if (id < 0) return {id, nullptr};
  void* address = ::shmat(id, nullptr, 0);
  // Linux still lets others attach it.
  ::shmctl(id, IPC_RMID, nullptr);
  return {id, address};
}

SharedMemory SharedMemory::attach(int id) { return {id, ::shmat(id, nullptr, 0)}; }

}  // namespace keel::local
