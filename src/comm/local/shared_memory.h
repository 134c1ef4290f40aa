#pragma once

#include <cstdint>
#include <memory>

namespace keel::local {

/// Tells a rank the id of the memory in which its machine's ranks meet.
constexpr const char* meeting_place_variable = "KEEL_MEETING_PLACE";

/// Memory that other processes of this user can attach by its id. It starts as zeros, and goes with the last process
/// that has it, however that ends. Being System V's, it needs no room in /dev/shm.
class SharedMemory {
 public:
  static SharedMemory create(std::int64_t bytes);
  static SharedMemory attach(int id);

  int id() const { return id_; }
  char* bytes() const { return bytes_.get(); }

 private:
  SharedMemory(int id, void* address);

  int id_;
  std::unique_ptr<char, void (*)(char*)> bytes_;
};

/// One start of so many ranks needs a new one.
SharedMemory make_meeting_place(std::int64_t ranks);

}  // namespace keel::local
