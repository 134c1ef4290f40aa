// What CPU ranks on one machine talk through, with threads for ranks.
#include <gtest/gtest.h>

#include <optional>
#include <string>
#include <thread>

#include "comm/local/channel.h"

namespace keel::local {
namespace {

using messages::Message;

std::string letter(std::int64_t from, std::int64_t to, std::int64_t size) {
  std::string text(size, '\0');
  for (std::int64_t i = 0; i < size; ++i) text[i] = static_cast<char>(i % 251 + 3 * from + 7 * to);
  return text;
}

void exchange_letters(int id, int rank, int members, bool may_pull) {
  RingChannel channel(SharedMemory::attach(id), rank, members, may_pull);
  // Odd sizes, so that headers and bytes wrap round the ring's end.
  for (const std::int64_t size : {1, 0, 31'001, 32'003, 32'005, 32'007, 3'989, 700'001, 5}) {
    std::vector<std::string> sent(members);
    std::vector<std::string> got(members, std::string(size, '\0'));
    std::vector<Message> sends;
    std::vector<Message> receives;
    for (int peer = 0; peer < members; ++peer) {
      if (peer == rank) continue;
      sent[peer] = letter(rank, peer, size);
      const std::int64_t first = size / 50;
      sends.insert(sends.end(), {{sent[peer].data(), first, peer}, {sent[peer].data() + first, size - first, peer}});
      receives.insert(receives.end(),
                      {{got[peer].data(), first, peer}, {got[peer].data() + first, size - first, peer}});
    }
    channel.post(sends, receives, size);
    await([&] { return channel.advance(); });
    for (int peer = 0; peer < members; ++peer) {
      sent[peer].assign(size, 'x');
      EXPECT_TRUE(peer == rank || got[peer] == letter(peer, rank, size)) << size;
    }
  }
}

TEST(RingChannel, CarriesAnySizeWhetherOrNotAMemberMayReadAnothersMemory) {
  constexpr int members = 3;
  const SharedMemory memory = SharedMemory::create(RingChannel::bytes_for(members));
  std::vector<std::jthread> ranks(members);
  for (int rank = 0; rank < members; ++rank)
    ranks[rank] = std::jthread(exchange_letters, memory.id(), rank, members, rank != 1);
}

TEST(RingChannel, AnotherCallsMessageIsNotTaken) {
  const SharedMemory memory = SharedMemory::create(RingChannel::bytes_for(2));
  std::optional<RingChannel> sender;
  std::jthread other([&] { sender.emplace(SharedMemory::attach(memory.id()), 1, 2); });
  RingChannel receiver(SharedMemory::attach(memory.id()), 0, 2);
  other.join();
  char sent = 's';
  char got = 'g';
  sender->post({{&sent, 1, 0}}, {}, 1);
  EXPECT_TRUE(sender->advance());
  receiver.post({}, {{&got, 1, 1}}, 2);
  EXPECT_FALSE(receiver.advance());
  EXPECT_EQ(got, 'g');
}

}  // namespace
}  // namespace keel::local
