// Preloaded into keel by tests/peers/comm/test_scale.py. It writes what a rank asks of c10d's store, and the files that
// it opens, to $KEEL_TRAFFIC/$RANK. A line is "request SOCKET BYTES KIND TEXT", "answer SOCKET BYTES" or "open PATH".
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

namespace {

void note(const std::string& line) {
  static const std::int64_t log = []() -> std::int64_t {
    const char* folder = std::getenv("KEEL_TRAFFIC");
    const char* rank = std::getenv("RANK");
    if (folder == nullptr || rank == nullptr) return -1;
    const std::string path = std::string(folder) + "/" + rank;
    return ::syscall(SYS_openat, AT_FDCWD, path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  }();
  const int error = errno;
  if (log >= 0) ::syscall(SYS_write, log, (line + "\n").c_str(), line.size() + 1);
  errno = error;
}

/// By its real path, as keel reaches its output folder through a descriptor.
int note_open(int descriptor) {
  if (descriptor < 0) return descriptor;
  std::string path(4096, '\0');
  const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
  path.resize(std::max<ssize_t>(::readlink(link.c_str(), path.data(), path.size()), 0));
  note("open " + path);
  return descriptor;
}

int open_at(int folder, const char* path, int flags, mode_t mode) {
  return note_open(static_cast<int>(::syscall(SYS_openat, folder, path, flags, mode)));
}

std::atomic<bool>& leads_to_store(int socket) {
  static std::array<std::atomic<bool>, 1 << 16> sockets;
  return sockets.at(socket);
}

template <typename Function>
Function* in_c_library(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

}  // namespace

// These take the C library's names, under which its headers declare them in other ways.
#define REPLACES(name) __asm__(name) __attribute__((visibility("default")))
ssize_t counted_send(int socket, const char* bytes, std::size_t size, int flags) REPLACES("send");
ssize_t counted_recv(int socket, char* bytes, std::size_t size, int flags) REPLACES("recv");
int counted_open(const char* path, int flags, mode_t mode) REPLACES("open");
int counted_open64(const char* path, int flags, mode_t mode) REPLACES("open64");
int counted_fortified_open(const char* path, int flags) REPLACES("__open_2");
int counted_openat(int folder, const char* path, int flags, mode_t mode) REPLACES("openat");
std::FILE* counted_fopen(const char* path, const char* mode) REPLACES("fopen64");
DIR* counted_opendir(const char* path) REPLACES("opendir");

/// A client of the store sends each request in one call. The first byte is its kind, and its key follows.
ssize_t counted_send(int socket, const char* bytes, std::size_t size, int flags) {
  constexpr std::string_view greeting("\0\xCE\xF7\x85\x3C", 5);
  constexpr std::size_t longest_key = 200;
  std::string text(bytes, std::min(size, longest_key));
  if (text == greeting) leads_to_store(socket) = true;
  if (size > 0 && leads_to_store(socket)) {
    std::erase_if(text, [](char letter) { return letter < ' ' || letter > '~'; });
    note("request " + std::to_string(socket) + " " + std::to_string(size) + " " + std::to_string(bytes[0]) + " " +
         text);
  }
  return ::syscall(SYS_sendto, socket, bytes, size, flags, nullptr, 0);
}

ssize_t counted_recv(int socket, char* bytes, std::size_t size, int flags) {
  const ssize_t received = ::syscall(SYS_recvfrom, socket, bytes, size, flags, nullptr, nullptr);
  if (received > 0 && leads_to_store(socket)) note("answer " + std::to_string(socket) + " " + std::to_string(received));
  return received;
}

int counted_open(const char* path, int flags, mode_t mode) { return open_at(AT_FDCWD, path, flags, mode); }
int counted_open64(const char* path, int flags, mode_t mode) { return open_at(AT_FDCWD, path, flags, mode); }
int counted_fortified_open(const char* path, int flags) { return open_at(AT_FDCWD, path, flags, 0); }
int counted_openat(int folder, const char* path, int flags, mode_t mode) { return open_at(folder, path, flags, mode); }

std::FILE* counted_fopen(const char* path, const char* mode) {
  std::FILE* file = in_c_library<decltype(counted_fopen)>("fopen64")(path, mode);
  if (file != nullptr) note_open(::fileno(file));
  return file;
}

DIR* counted_opendir(const char* path) {
  DIR* folder = in_c_library<decltype(counted_opendir)>("opendir")(path);
  if (folder != nullptr) note_open(::dirfd(folder));
  return folder;
}
