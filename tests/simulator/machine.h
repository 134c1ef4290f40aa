#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <atomic>
#include <chrono>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "device/free_list.h"

namespace keel::simulator {

constexpr int stream_count = 32;
using Time = std::chrono::steady_clock::time_point;

/// A point in the device's work.
struct Clock {
  std::array<std::int64_t, stream_count> ticks{};  ///< Of each stream, the operations that are known to come before.
  Time reached_at;                                 ///< In the past, unless a delay was planted.
};

/// What a test can do to the device, through keel_simulated_plant().
struct Faults {
  std::chrono::nanoseconds each_operation{};    ///< The time that it takes.
  std::chrono::nanoseconds next_collective{};   ///< How much later it finishes here than on the other ranks.
  std::atomic<bool> waits_lock_driver = false;  ///< While the host waits, other threads' queries do too.
};

struct Counts {
  std::int64_t operations = 0;
  std::int64_t uploads = 0;
  std::int64_t downloads = 0;
  std::int64_t side_uploads = 0;  ///< Those that are not on the computation's stream.
  std::int64_t side_downloads = 0;
  std::int64_t collectives = 0;
  std::int64_t products = 0;
  std::int64_t all_to_alls = 0;
  std::int64_t all_to_all_bytes = 0;             ///< Sent to other ranks.
  std::int64_t overlapped_all_to_all_bytes = 0;  ///< Of calls that are awaited only after a matrix product.
  std::int64_t synchronisations = 0;             ///< Waits of the thread that opened the device.
  std::int64_t background_synchronisations = 0;  ///< Those of any other.
  std::int64_t live_bytes = 0;
  std::int64_t peak_bytes = 0;
  std::int64_t group_bytes = 0;  ///< Taken by groups, outside the allocator.
  std::set<std::string> operators;
};

/// The simulated device's memory and streams. Work is done at once, but what is ordered after what is tracked, so any
/// two uses of memory that a real device could do in either order are an error.
class Machine {
 public:
  static constexpr std::int64_t capacity = std::int64_t{16} << 30;

  /// LibTorch takes one such device, for the life of the process.
  static Machine& get();

  at::Device device() const { return {at::kPrivateUse1, index_}; }
  void set_index(c10::DeviceIndex index) { index_ = index; }
  static int& current_stream();
  /// From LibTorch's two pools, which go round.
  int take_stream(bool is_high_priority);

  /// The address is one that the host may not touch. The memory starts as NaNs.
  void* allocate(std::int64_t bytes);
  void release(void* address);
  /// Lets the block be freed while other streams use it.
  void share_block(const void* address);
  bool is_device_address(const void* address) const { return address >= base_ && address < base_ + capacity; }
  /// Where the values really are.
  static void* behind(void* address) { return static_cast<char*>(address) + capacity; }

  void* allocate_pinned(std::int64_t bytes);
  void release_pinned(void* address);
  bool is_pinned(const void* address);

  /// Starts an operation on the current stream, whose uses of memory follow.
  void begin(const std::string& name);
  void use(const at::Tensor& tensor, bool writes);
  /// The host must not change `host` until it has waited for this operation.
  void upload_from(const at::Tensor& host);
  /// `host` is NaNs until the host has waited for this operation, and then gets `values`.
  void download_to(const at::Tensor& host, const at::Tensor& values);

  Clock mark(int stream);
  void hold_back(int stream, const Clock& until);
  bool is_known_done(const Clock& mark);
  /// Any thread may ask, and it orders nothing.
  bool is_reached(const Clock& mark);
  /// Keeps the current stream busy.
  void delay(std::chrono::nanoseconds time);
  /// The host waits, and spins as under CUDA.
  void wait_for(const Clock& mark);

  /// Held while counts change, and from begin() to the operation's last use.
  std::recursive_mutex mutex;
  Counts counts;
  Faults faults;

 private:
  struct Use {
    const char* begin;
    const char* end;
    int stream;
    std::int64_t tick;
    bool writes;
    const std::string* name;
  };

  struct Block {
    std::int64_t bytes;
    int stream;  // which may be given the memory again as soon as it is freed
    bool is_shared = false;
    std::vector<Use> uses;
  };

  struct Copy {
    int stream;
    std::int64_t tick;
    bool is_download;
    at::Tensor host;
    at::Tensor values;
  };

  Machine();
  Block* block_at(const void* address);
  bool comes_before(const Use& use, int stream) const;

  char* base_;
  c10::DeviceIndex index_ = 0;
  std::thread::id opener_ = std::this_thread::get_id();
  FreeList free_{capacity};
  std::map<const char*, Block> blocks_;
  std::map<const char*, std::int64_t> pinned_;  // address to size
  // Writers hold both mutexes, so that events do not wait for an operation.
  std::mutex streams_mutex_;
  std::array<Clock, stream_count> streams_{};
  std::mutex driver_mutex_;
  std::array<int, 2> streams_taken_{};
  Clock host_{};
  const std::string* operation_ = nullptr;
  std::list<Copy> copies_;
  std::string fault_;  // found where nothing may throw
};

/// A CPU tensor that shows a device tensor's values.
at::Tensor seen_from_inside(const at::Tensor& tensor);

void register_runtime(int devices);
void register_operators(bool has_fp64);

}  // namespace keel::simulator
