#include "comm/local/channel.h"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <thread>

namespace keel::local {

constexpr std::int64_t cache_line = 64;

/// The bytes that have passed since the start. Each end writes to a cache line of its own.
struct RingCounts {
  alignas(cache_line) std::atomic<std::int64_t> written;
  alignas(cache_line) std::atomic<std::int64_t> read;
  std::atomic<bool> receiver_pulls;
};

namespace {

/// Goes before each message.
struct Header {
  std::uint64_t tag;
  std::int64_t size;
  char* address;  ///< In the sender's memory. Null if the bytes follow in the ring.
};

/// A rank's rings in one group take 1 MiB at most, up to 65 members.
std::int64_t ring_capacity(int size) {
  return std::clamp(std::bit_floor((512U << 10) / (size - 1)), 8U << 10, 128U << 10);
}

std::int64_t ring_bytes(int size) { return std::int64_t{sizeof(RingCounts)} + ring_capacity(size); }

bool pull(pid_t process, char* from, char* into, std::int64_t size) {
  for (std::int64_t done = 0; done < size;) {
    const auto left = static_cast<std::size_t>(size - done);
    const iovec here{into + done, left};
    const iovec there{from + done, left};
    const ssize_t got = ::process_vm_readv(process, &here, 1, &there, 1, 0);
    if (got <= 0) return false;
    done += got;
  }
  return true;
}

}  // namespace

struct alignas(cache_line) RingChannel::Card {
  std::atomic<pid_t> process;
  char* address;  ///< Of some byte that the process has.
};

class RingChannel::Ring {
 public:
  Ring(char* place, std::int64_t capacity)
      : counts_(reinterpret_cast<RingCounts*>(place)), bytes_(place + sizeof(RingCounts)), capacity_(capacity) {}

  RingCounts& counts() const { return *counts_; }
  std::int64_t capacity() const { return capacity_; }
  std::int64_t filled() const { return counts_->written - counts_->read; }
  std::int64_t room() const { return capacity_ - filled(); }

  void write(const void* from, std::int64_t size) const {
    const std::int64_t at = counts_->written % capacity_;
    const std::int64_t first = std::min(size, capacity_ - at);
    std::memcpy(bytes_ + at, from, first);
    std::memcpy(bytes_, static_cast<const char*>(from) + first, size - first);
    counts_->written += size;
  }

  void peek(void* into, std::int64_t size) const {
    const std::int64_t at = counts_->read % capacity_;
    const std::int64_t first = std::min(size, capacity_ - at);
    std::memcpy(into, bytes_ + at, first);
    std::memcpy(static_cast<char*>(into) + first, bytes_, size - first);
  }

 private:
  RingCounts* counts_;
  char* bytes_;
  std::int64_t capacity_;
};

void await(const std::function<bool()>& condition) {
  while (!condition()) std::this_thread::sleep_for(std::chrono::microseconds(200));
}

std::int64_t RingChannel::bytes_for(int size) { return size * (std::int64_t{sizeof(Card)} + size * ring_bytes(size)); }

RingChannel::RingChannel(SharedMemory memory, int rank, int size, bool may_pull)
    : memory_(std::move(memory)), rank_(rank), peers_(size) {
  card(rank).address = memory_.bytes() + bytes_for(size) - 1;
  card(rank).process = ::getpid();
  for (int member = 0; member < size; ++member) {
    await([&] { return card(member).process != 0; });
    peers_[member].process = card(member).process;
    char trial = 0;
    ring(member, rank).counts().receiver_pulls =
        may_pull && pull(peers_[member].process, card(member).address, &trial, 1);
  }
}

RingChannel::Card& RingChannel::card(int member) const { return reinterpret_cast<Card*>(memory_.bytes())[member]; }

RingChannel::Ring RingChannel::ring(int from, int to) const {
  const auto size = static_cast<int>(peers_.size());
  return {memory_.bytes() + size * sizeof(Card) + (std::int64_t{from} * size + to) * ring_bytes(size),
          ring_capacity(size)};
}

void RingChannel::post(const std::vector<messages::Message>& sends, const std::vector<messages::Message>& receives,
                       std::uint64_t tag) {
  tag_ = tag;
  for (const auto& [bytes, size, peer] : sends) {
    if (size > 0) peers_[peer].sends.push_back({bytes, size});
  }
  for (const auto& [bytes, size, peer] : receives) {
    if (size > 0) peers_[peer].receives.push_back({bytes, size});
  }
}

bool RingChannel::advance() {
  const auto size = static_cast<int>(peers_.size());
  bool is_done = true;
  // Each starts with its neighbour, so that not all read from one rank at once.
  for (int step = 1; step < size; ++step) is_done &= send_to((rank_ + step) % size);
  for (int step = 1; step < size; ++step) is_done &= receive_from((rank_ + size - step) % size);
  return is_done;
}

bool RingChannel::send_to(int member) {
  Peer& peer = peers_[member];
  const Ring out = ring(rank_, member);
  for (; !peer.sends.empty(); peer.sends.pop_front()) {
    Transfer& send = peer.sends.front();
    if (!send.has_begun) {
      if (out.room() < std::int64_t{sizeof(Header)}) return false;
      const bool lends = send.left > out.capacity() / 4 && out.counts().receiver_pulls;
      const Header header{tag_, send.left, lends ? send.bytes : nullptr};
      out.write(&header, sizeof(header));
      send.has_begun = true;
      if (lends) {
        peer.lent_until = out.counts().written;
        continue;
      }
    }
    while (send.left > 0) {
      // In pieces, so that the receiver empties one while the next is filled.
      const std::int64_t piece = std::min({send.left, out.room(), out.capacity() / 4});
      if (piece == 0) return false;
      out.write(send.bytes, piece);
      send.bytes += piece;
      send.left -= piece;
    }
  }
  return out.counts().read >= peer.lent_until;
}

bool RingChannel::receive_from(int member) {
  Peer& peer = peers_[member];
  const Ring in = ring(member, rank_);
  for (; !peer.receives.empty(); peer.receives.pop_front()) {
    Transfer& receive = peer.receives.front();
    if (!receive.has_begun) {
      Header header{};
      if (in.filled() < std::int64_t{sizeof(header)}) return false;
      in.peek(&header, sizeof(header));
      // Another call's message stays where it is, and so does a dead rank's. The watchdog says which it was.
      if (header.tag != tag_ || header.size != receive.left) return false;
      if (header.address != nullptr && !pull(peer.process, header.address, receive.bytes, receive.left)) return false;
      if (header.address != nullptr) receive.left = 0;
      in.counts().read += sizeof(header);
      receive.has_begun = true;
    }
    while (receive.left > 0) {
      const std::int64_t piece = std::min({receive.left, in.filled(), in.capacity() / 4});
      if (piece == 0) return false;
      in.peek(receive.bytes, piece);
      in.counts().read += piece;
      receive.bytes += piece;
      receive.left -= piece;
    }
  }
  return true;
}

}  // namespace keel::local
