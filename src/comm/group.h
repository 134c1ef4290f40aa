#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/numbers.h"

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

// Groups of ranks, and the transport that makes them.
namespace keel {

using Tensor = at::Tensor;

/// Communication under way. It keeps its tensors alive, and they may be used again after wait().
class [[nodiscard]] Pending {
 public:
  Pending() = default;
  explicit Pending(std::function<void()> finish) : finish_(std::move(finish)) {}
  Pending(Pending&& other) noexcept : finish_(std::exchange(other.finish_, nullptr)) {}
  Pending& operator=(Pending&& other) noexcept {
    finish_ = std::exchange(other.finish_, nullptr);
    return *this;
  }

  /// Waits for this, and then for `next`.
  Pending then(Pending next) && {
    return Pending([first = std::exchange(finish_, nullptr), second = std::exchange(next.finish_, nullptr)] {
      if (first) first();
      if (second) second();
    });
  }

  void wait() {
    if (finish_) std::exchange(finish_, nullptr)();
  }

 private:
  std::function<void()> finish_;
};

inline void wait_for_all(std::vector<Pending>& calls) {
  for (Pending& call : calls) call.wait();
}

/// A tensor of group-size equal parts, and this rank's part. The part may be a view of its place in the whole.
struct WholeAndPart {
  Tensor whole;
  Tensor part;
};

/// The tensors of an all-to-all. Each has one shape on all members, which is its capacity, and some of its rows travel.
struct RowExchange {
  Tensor from;
  std::vector<Range> sent;  ///< To each member, this one included. They may be empty.
  Tensor to;
  std::vector<Range> received;  ///< From each member: as many rows as it sends here.

  Tensor sent_to(int member) const { return from.narrow(0, sent[member].begin, sent[member].size()); }
  Tensor received_from(int member) const { return to.narrow(0, received[member].begin, received[member].size()); }
};

/// Ranks that communicate. All members make the same calls in the same order, and the calls take effect in
/// that order. Tensors are contiguous. Sums have the same bits on every member and in every run.
class Group {
 public:
  Group(int rank, int size) : rank_(rank), size_(size) {}
  virtual ~Group() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Replaces each tensor by its sum over the ranks.
  virtual Pending all_reduce(const std::vector<Tensor>& tensors) = 0;
  /// Fills each whole with the ranks' parts.
  virtual Pending all_gather(const std::vector<WholeAndPart>& tensors) = 0;
  /// Fills each part with its piece of the sum of the ranks' wholes.
  virtual Pending reduce_scatter(const std::vector<WholeAndPart>& tensors) = 0;
  /// Unless it is overridden, it sends to and receives from one member after another.
  virtual Pending all_to_all(const RowExchange& exchange);
  /// Sends and receives match by their order alone.
  virtual Pending send(const std::vector<Tensor>& tensors, int to) = 0;
  virtual Pending receive(const std::vector<Tensor>& tensors, int from) = 0;
  /// Member `root` calls `decide` on all members' texts, and its answer replaces each `text`. Wait for it at once.
  /// Unless it is overridden, it sends and receives CPU tensors.
  virtual Pending confer(std::string& text, const std::function<std::string(const std::vector<std::string>&)>& decide,
                         int root);

 private:
  int rank_;
  int size_;
};

/// What connects the ranks of a run: MPI, or a device's own library.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Connects two or more ranks, numbered in the order given. Only they call it, with the same arguments. All ranks
  /// create groups in one order, the world first, and those of over two ranks together. `name` tells like groups apart.
  virtual std::unique_ptr<Group> make_group(const std::string& name, const std::vector<int>& ranks) = 0;
  /// All ranks, for Group::confer, which then leaves the device alone. Null if the other groups carry CPU tensors.
  virtual std::unique_ptr<Group> make_host_group() { return nullptr; }
  /// Ends the connection, with all ranks. A rank that fails alone exits without it, as it would wait for ever.
  virtual void shut_down() = 0;
};

struct Placement;

/// Makes one group's back end. `store` is that group's alone, and `members` are its ranks in the whole run.
using BackendFactory = std::function<c10::intrusive_ptr<c10d::Backend>(
    const c10::intrusive_ptr<c10d::Store>& store, int rank_in_group, const std::vector<int>& members)>;

/// Collectives through one of LibTorch's back ends. The ranks meet at `placement.meeting_point` or, if there is
/// none, at a port of rank 0 that MPI tells them of.
std::unique_ptr<Transport> connect_c10d(const Placement& placement, BackendFactory make_backend);

}  // namespace keel
