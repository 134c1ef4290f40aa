#include "comm/transport.h"

#include <mpi.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/hash.h"
#include "comm/connect.h"
#include "comm/messages/message_group.h"

namespace keel {
namespace {

// MPI counts in int.
constexpr std::int64_t largest_message = 1 << 30;
// As many as every MPI has.
constexpr std::uint64_t tags = 32768;

class MpiChannel final : public messages::Channel {
 public:
  explicit MpiChannel(MPI_Comm communicator) : communicator_(communicator) {}

  void post(const std::vector<messages::Message>& sends, const std::vector<messages::Message>& receives,
            std::uint64_t tag) override {
    const auto start = [&](const std::vector<messages::Message>& all, auto begin_transfer) {
      for (const messages::Message& message : all) {
        for (std::int64_t at = 0; at < message.size; at += largest_message) {
          begin_transfer(message.bytes + at, static_cast<int>(std::min(largest_message, message.size - at)), MPI_BYTE,
                         message.peer, static_cast<int>(tag % tags), communicator_, &requests_.emplace_back());
        }
      }
    };
    start(receives, MPI_Irecv);
    start(sends, MPI_Isend);
  }

  bool advance() override {
    int arrived = 0;
    MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &arrived, MPI_STATUSES_IGNORE);
    if (arrived != 0) requests_.clear();
    return arrived != 0;
  }

 private:
  MPI_Comm communicator_;
  std::vector<MPI_Request> requests_;
};

class MpiTransport final : public Transport {
 public:
  MpiTransport(watch::Activity* activity, bool is_crowded) {
    // Open MPI aborts the job as soon as a TCP peer has gone, which would leave the watchdog no time to name it.
    if (activity != nullptr) ::setenv("OMPI_MCA_opal_abort_delay", "2", /*overwrite=*/0);
    // Open MPI would overwrite munmap's code, which crashes the watchdog's thread if it is in there just then.
    ::setenv("OMPI_MCA_memory", "^patcher", /*replace=*/0);
    // Where UCX is loaded only now, it would take SIGHUP for its own.
    ::setenv("UCX_DEBUG_SIGNO", "0", /*replace=*/0);
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
    if (provided < MPI_THREAD_SERIALIZED)
      throw failure("this MPI library has no thread support. Build keel with one that has.");
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    progress_ = std::make_unique<messages::Progress>(activity, is_crowded);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::unique_ptr<Group> make_group(const std::string& name, const std::vector<int>& ranks) override {
    const auto count = static_cast<int>(ranks.size());
    messages::Lane& lane = progress_->open([&] {
      MPI_Group world = MPI_GROUP_NULL;
      MPI_Group members = MPI_GROUP_NULL;
      MPI_Comm communicator = MPI_COMM_NULL;
      MPI_Comm_group(MPI_COMM_WORLD, &world);
      MPI_Group_incl(world, count, ranks.data(), &members);
      MPI_Comm_create_group(MPI_COMM_WORLD, members, static_cast<int>(hash64(name) % tags), &communicator);
      MPI_Group_free(&members);
      MPI_Group_free(&world);
      return std::make_unique<MpiChannel>(communicator);
    });
    return messages::make_group(static_cast<int>(std::ranges::find(ranks, rank_) - ranks.begin()), count, *progress_,
                                lane);
  }

  void shut_down() override {
    progress_.reset();
    MPI_Finalize();
  }

 private:
  int rank_ = 0;
  int size_ = 1;
  std::unique_ptr<messages::Progress> progress_;
};

}  // namespace

std::unique_ptr<Transport> connect_mpi(const Placement& placement, watch::Activity* activity) {
  return std::make_unique<MpiTransport>(activity, shares_cores(placement));
}

}  // namespace keel
