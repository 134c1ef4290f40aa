// NCCL, with no data. The ranks of a communicator count their calls in a file that they all map, so a stream goes on
// only once the others have made the same call. Each also lists its calls, which the check then compares.
#ifdef KEEL_WITH_CUDA
#include <fcntl.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>

#include "machine.h"

using namespace keel::stand_ins;

namespace {

/// What NVLS and the rings take on an H100, by NCCL's source. It is taken at the first call, as there.
constexpr std::size_t buffer_bytes = 496 * mebibyte;
constexpr int most_splits = 256;

struct Choice {
  int colour;
  int key;
};

/// What one rank has done.
struct Tally {
  Counter joins, splits, collectives, departures;
  std::array<Counter, gpu_count> sends, receives;  // by peer
  std::array<Choice, most_splits> choices;
};

using Board = std::array<Tally, gpu_count>;

}  // namespace

/// It is never freed, as events may still point into it.
struct ncclComm {
  std::string name;
  int rank;
  int size;
  int gpu;
  Board& board;
  bool has_buffers = false;
  std::array<bool, gpu_count> sends_to{};
  std::atomic<bool> has_ended = false;
};

namespace {

template <typename Work>
ncclResult_t nccl_call(const char* name, const Work& work) {
  return Machine::attempt(name, work) ? ncclSuccess : ncclInvalidUsage;
}

void note(const Machine& machine, const ncclComm& comm, const std::string& call) {
  machine.append(fmt::format("{}-{}.calls", comm.name, comm.rank), call + "\n");
}

/// Counts this rank in, and returns the wait for all the others.
Progress meet(ncclComm& comm, Counter Tally::* which, bool arrives = true) {
  Counter& own = comm.board[comm.rank].*which;
  const std::int64_t number = arrives ? ++own : own + 1;
  Progress all;
  for (int rank = 0; rank < comm.size; ++rank) all.need(comm.board[rank].*which, number, comm.has_ended);
  return all;
}

ncclComm* join(Machine& machine, const std::string& name, int rank, int size) {
  require(rank >= 0 && rank < size && size <= gpu_count, "there is no rank {} of {}", rank, size);
  const int file = ::open(machine.path_of(name + ".board").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  require(file >= 0 && ::ftruncate(file, sizeof(Board)) == 0, "the file of {} cannot be made", name);
  void* const board = ::mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  ::close(file);
  require(board != MAP_FAILED, "the file of {} cannot be mapped", name);
  auto* const comm = new ncclComm{name, rank, size, machine.use_gpu(), *static_cast<Board*>(board)};
  require(comm->board[rank].joins == 0, "two processes are rank {}", rank);
  note(machine, *comm, fmt::format("join of {}", size));
  machine.hold_host(meet(*comm, &Tally::joins));
  return comm;
}

ncclComm& living(ncclComm_t comm) {
  require(comm != nullptr && !comm->has_ended, "the communicator has ended");
  return *comm;
}

void end(Machine& machine, ncclComm& comm, const char* how) {
  note(machine, comm, how);
  if (comm.has_buffers) machine.give_back(comm.gpu, buffer_bytes);
  comm.has_ended = true;
}

std::size_t bytes_of(std::size_t count, ncclDataType_t type) {
  // In the order of ncclDataType_t.
  constexpr std::array<std::size_t, ncclNumTypes> sizes{1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  require(type >= 0 && type < ncclNumTypes, "there is no type {}", static_cast<int>(type));
  return count * sizes[type];
}

/// Returns the stream's progress.
Progress& enqueue(Machine& machine, ncclComm& comm, cudaStream_t stream, const std::string& call) {
  Queue& queue = machine.stream(stream);
  require(queue.gpu == comm.gpu, "the stream is of GPU {}, but the communicator of GPU {}", queue.gpu, comm.gpu);
  require(comm.has_buffers || machine.take(comm.gpu, buffer_bytes), "the GPU has no memory left for NCCL's buffers");
  comm.has_buffers = true;
  note(machine, comm, call);
  // The calls of a group are one launch.
  ThreadState& thread = Machine::thread();
  if (thread.group_depth == 0 || !std::exchange(thread.group_has_work, true)) machine.count("collectives");
  return queue.progress;
}

/// `part` has `count` elements. `whole` has as many, or with `is_cut` that many for each rank.
ncclResult_t collective(const char* name, const void* whole, const void* part, bool is_cut, std::size_t count,
                        ncclDataType_t type, int operation, ncclComm_t handle, cudaStream_t stream) {
  return nccl_call(name, [&](Machine& machine) {
    ncclComm& comm = living(handle);
    const std::size_t part_bytes = bytes_of(count, type);
    const std::size_t whole_bytes = part_bytes * (is_cut ? comm.size : 1);
    machine.require_on_gpu("a buffer", whole, whole_bytes, comm.gpu);
    machine.require_on_gpu("a buffer", part, part_bytes, comm.gpu);
    const auto whole_at = reinterpret_cast<std::uintptr_t>(whole);
    const auto part_at = reinterpret_cast<std::uintptr_t>(part);
    require(part_at + part_bytes <= whole_at || part_at >= whole_at + whole_bytes ||
                part_at == whole_at + (is_cut ? comm.rank * part_bytes : 0),
            "the buffers overlap, but not as a call in place has them");
    Progress& progress = enqueue(machine, comm, stream,
                                 fmt::format("{} of {}, type {}, operation {}", name, count, int{type}, operation));
    progress.follow(meet(comm, &Tally::collectives, /*arrives=*/!progress.is_hung()));
  });
}

ncclResult_t transfer(const char* name, bool sends, const void* buffer, std::size_t count, ncclDataType_t type,
                      int peer, ncclComm_t handle, cudaStream_t stream) {
  return nccl_call(name, [&](Machine& machine) {
    ncclComm& comm = living(handle);
    require(peer >= 0 && peer < comm.size, "there is no rank {} of {}", peer, comm.size);
    machine.require_on_gpu("the buffer", buffer, bytes_of(count, type), comm.gpu);
    Progress& progress =
        enqueue(machine, comm, stream, fmt::format("{} {} of {}, type {}", name, peer, count, int{type}));
    // NCCL takes a peer's buffers only now, whatever it was told.
    if (sends && peer != comm.rank && !std::exchange(comm.sends_to[peer], true)) machine.count("peers connected");
    if (progress.is_hung()) return;
    Tally& own = comm.board[comm.rank];
    const Tally& other = comm.board[peer];
    progress.need((sends ? other.receives : other.sends)[comm.rank], ++(sends ? own.sends : own.receives)[peer],
                  comm.has_ended);
  });
}

}  // namespace

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  const long long now = std::chrono::steady_clock::now().time_since_epoch().count();
  std::snprintf(id->internal, sizeof(id->internal), "%llx_%x", now, ::getpid());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  return nccl_call(__func__, [&](Machine& machine) {
    *comm = join(machine, id.internal, rank, size);
    machine.count("communicators started");
  });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank, ncclConfig_t* /*config*/) {
  return ncclCommInitRank(comm, size, id, rank);
}

ncclResult_t ncclCommSplit(ncclComm_t parent, int colour, int key, ncclComm_t* comm, ncclConfig_t* /*config*/) {
  *comm = nullptr;
  std::int64_t number = 0;
  const ncclResult_t result = nccl_call(__func__, [&](Machine& machine) {
    Tally& own = living(parent).board[parent->rank];
    number = own.splits;
    require(number < most_splits, "the stand-in splits a communicator {} times at most", most_splits);
    require(colour >= 0 || colour == NCCL_SPLIT_NOCOLOR, "the colour is {}", colour);
    own.choices[number] = {colour, key};
    note(machine, *parent, "split");
    machine.hold_host(meet(*parent, &Tally::splits));
  });
  if (result != ncclSuccess || colour == NCCL_SPLIT_NOCOLOR) return result;
  return nccl_call(__func__, [&](Machine& machine) {
    int rank = 0;
    int size = 0;
    for (int other = 0; other < parent->size; ++other) {
      const Choice& choice = parent->board[other].choices[number];
      if (choice.colour != colour) continue;
      ++size;
      if (std::pair(choice.key, other) < std::pair(key, parent->rank)) ++rank;
    }
    *comm = join(machine, fmt::format("{}.{}.{}", parent->name, number, colour), rank, size);
    machine.count("communicators split");
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return nccl_call(__func__, [&](Machine&) { living(comm); });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  // NCCL's manual has it collective among the ranks of a machine.
  const ncclResult_t result =
      nccl_call(__func__, [&](Machine& machine) { machine.hold_host(meet(living(comm), &Tally::departures)); });
  if (result != ncclSuccess) return result;
  return nccl_call(__func__, [&](Machine& machine) { end(machine, living(comm), "destroy"); });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  return nccl_call(__func__, [&](Machine& machine) { end(machine, living(comm), "abort"); });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  *error = ncclSuccess;
  return nccl_call(__func__, [&](Machine&) { living(comm); });
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* size) {
  return nccl_call(__func__, [&](Machine&) { *size = living(comm).size; });
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return nccl_call(__func__, [&](Machine&) { *rank = living(comm).rank; });
}

ncclResult_t ncclGroupStart() {
  ThreadState& thread = Machine::thread();
  if (thread.group_depth++ == 0) thread.group_has_work = false;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return nccl_call(__func__, [](Machine&) {
    require(Machine::thread().group_depth > 0, "no group has been started");
    --Machine::thread().group_depth;
  });
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t comm, cudaStream_t stream) {
  return collective(__func__, from, to, /*is_cut=*/false, count, type, operation, comm, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return collective(__func__, to, from, /*is_cut=*/true, count, type, 0, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                               ncclComm_t comm, cudaStream_t stream) {
  return collective(__func__, from, to, /*is_cut=*/true, count, type, operation, comm, stream);
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return transfer(__func__, /*sends=*/true, from, count, type, peer, comm, stream);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return transfer(__func__, /*sends=*/false, to, count, type, peer, comm, stream);
}
#endif
