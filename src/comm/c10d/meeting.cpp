#include "comm/c10d/meeting.h"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "base/io/open_files.h"
#include "base/text.h"
#include "comm/address.h"
#include "comm/listener.h"
#include "comm/world.h"

namespace keel {
namespace {

/// Machines that are started by hand may be this far apart.
constexpr std::chrono::minutes time_to_meet{30};

/// Rank 0 listens at a free port, and MPI tells the others of it.
MeetingPoint announce(const Placement& placement, std::optional<Listener>& listener) {
  World hosts(placement, at::kCPU);
  const auto listen = [&](const std::vector<std::string>& cards) {
    const std::string address = address_in_run(placement, cards);
    return fmt::format("{} {}", address, listener.emplace(address).port());
  };
  const std::vector<std::string> words = split(hosts.confer([&] { return own_card(placement); }, listen), ' ');
  hosts.shut_down();
  return {.host = words.front(), .port = parse_count(words.back()).value()};
}

// torchrun's store outlives the ranks, and its agents share no count of their restarts. So rank 0 numbers the attempts,
// and each other rank joins the newest that has no outcome yet. Any rank may have died at any point of an earlier one.

using Bytes = std::vector<std::uint8_t>;

constexpr const char* attempts_key = "keel/attempts";
constexpr std::uint8_t all_have_met = 1;
constexpr std::uint8_t is_given_up = 0;

std::string key_of(std::int64_t attempt, std::string_view name) { return fmt::format("keel/{}/{}", attempt, name); }

std::int64_t lead_attempt(c10d::Store& store, int ranks) {
  // In this order, so that a rank 0 which dies on the way leaves the same number to the next.
  const std::int64_t attempt = store.add(attempts_key, 0) + 1;
  store.set(key_of(attempt - 1, "outcome"), Bytes{is_given_up});
  store.set(key_of(attempt, "open"), Bytes{1});
  store.add(attempts_key, 1);
  if (ranks > 1) store.wait({key_of(attempt, fmt::format("{} ranks", ranks))});
  store.set(key_of(attempt, "outcome"), Bytes{all_have_met});
  return attempt;
}

std::int64_t join_attempt(c10d::Store& store, int rank, int ranks) {
  for (std::int64_t attempt = std::max<std::int64_t>(store.add(attempts_key, 0), 1);; ++attempt) {
    store.wait({key_of(attempt, "open")});
    if (store.check({key_of(attempt, "outcome")})) continue;
    const bool is_new = store.add(key_of(attempt, fmt::format("rank {}", rank)), 1) == 1;
    if (is_new && store.add(key_of(attempt, "joined"), 1) == ranks - 1)
      store.set(key_of(attempt, fmt::format("{} ranks", ranks)), Bytes{1});
    if (store.get(key_of(attempt, "outcome")) == Bytes{all_have_met}) return attempt;
  }
}

c10::intrusive_ptr<c10d::Store> reach_store(const MeetingPoint& point, std::optional<Listener>& listener) {
  c10d::TCPStoreOptions options;
  options.port = static_cast<std::uint16_t>(point.port);
  options.isServer = listener.has_value();
  options.waitWorkers = false;
  options.timeout = time_to_meet;
  if (listener) options.masterListenFd = listener->release();
  try {
    return c10::make_intrusive<c10d::TCPStore>(point.host, options);
  } catch (const c10::DistError&) {
    throw Error(
        ExitStatus::rank_lost,
        fmt::format(
            "cannot reach rank 0 at {}:{}. Check that it runs, and that the address and port are right and open.",
            point.host, point.port));
  }
}

}  // namespace

c10::intrusive_ptr<c10d::Store> open_store(const Placement& placement) {
  // The store has no authentication, so it is reachable from no further than it must be.
  std::optional<Listener> listener;
  MeetingPoint point = placement.meeting_point ? *placement.meeting_point : announce(placement, listener);
  if (placement.meeting_point && !point.is_served) {
    if (placement.is_on_one_machine()) {
      point.host = loopback_address;
    } else if (placement.rank == 0 || is_this_machine(point.host)) {
      point.host = own_address_called(point.host);
    }
    if (placement.rank == 0) listener.emplace(point.host, point.port);
  }

  // Each rank connects to the store twice, and to the watchdog once.
  if (listener) allow_connections(3 * placement.ranks, placement.ranks);
  while (true) {
    const c10::intrusive_ptr<c10d::Store> store = reach_store(point, listener);
    try {
      const std::int64_t attempt = placement.rank == 0 ? lead_attempt(*store, placement.ranks)
                                                       : join_attempt(*store, placement.rank, placement.ranks);
      return c10::make_intrusive<c10d::PrefixStore>(key_of(attempt, "run"), store);
    } catch (const c10::DistError& error) {
      // It may have been the store of the last attempt's rank 0, which has only now ended.
      const bool is_gone = dynamic_cast<const c10::DistNetworkError*>(&error) != nullptr;
      if (is_gone && placement.rank != 0 && !point.is_served) continue;
      throw Error(
          ExitStatus::rank_lost,
          fmt::format("the {} ranks have not all met at {}:{}. Check that every one was started and can reach it.",
                      placement.ranks, point.host, point.port));
    }
  }
}

}  // namespace keel
