// The transport that GPU ranks use, with threads for ranks and a back end that passes tensors through the store.
#include <thread>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "comm/address.h"
#include "comm/c10d/meeting.h"
#include "comm/confer.h"
#include "comm/listener.h"
#include "comm/transport.h"
#include "support/fixtures.h"

namespace keel::testing {
namespace {

using Tensors = std::vector<Tensor>;
using Work = c10::intrusive_ptr<c10d::Work>;

struct FinishedWork : c10d::Work {
  bool wait(std::chrono::milliseconds /*timeout*/) override { return true; }
};

class StoreBackend final : public c10d::Backend {
 public:
  StoreBackend(c10::intrusive_ptr<c10d::Store> store, int rank, int size)
      : Backend(rank, size), store_(std::move(store)) {}

  Work allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& /*options*/) override {
    for (const Tensor& tensor : tensors) tensor.copy_(exchange(tensor).sum(0));
    return c10::make_intrusive<FinishedWork>();
  }

  Work allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                       const c10d::AllgatherOptions& /*options*/) override {
    for (std::size_t i = 0; i < inputs.size(); ++i) outputs[i].copy_(exchange(inputs[i]).flatten());
    return c10::make_intrusive<FinishedWork>();
  }

  Work reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                       const c10d::ReduceScatterOptions& /*options*/) override {
    for (std::size_t i = 0; i < inputs.size(); ++i)
      outputs[i].copy_(exchange(inputs[i]).sum(0).view({size_, -1})[rank_]);
    return c10::make_intrusive<FinishedWork>();
  }

  Work send(Tensors& tensors, int to, int /*tag*/) override {
    put(fmt::format("{} to {}", messages_++, to), tensors.at(0));
    return c10::make_intrusive<FinishedWork>();
  }

  Work recv(Tensors& tensors, int /*from*/, int /*tag*/) override {
    tensors.at(0).copy_(take(fmt::format("{} to {}", messages_++, rank_), tensors[0]));
    return c10::make_intrusive<FinishedWork>();
  }

 private:
  void put(const std::string& key, const Tensor& tensor) {
    const auto* bytes = static_cast<const std::uint8_t*>(tensor.data_ptr());
    store_->set(key, std::vector(bytes, bytes + tensor.nbytes()));
  }

  Tensor take(const std::string& key, const Tensor& like) {
    return at::from_blob(store_->get(key).data(), like.sizes(), like.options()).clone();
  }

  /// [ranks, ...]
  Tensor exchange(const Tensor& own) {
    put(fmt::format("{} from {}", ++messages_, rank_), own);
    Tensors all(size_);
    for (int rank = 0; rank < size_; ++rank) all[rank] = take(fmt::format("{} from {}", messages_, rank), own);
    return at::stack(all);
  }

  c10::intrusive_ptr<c10d::Store> store_;
  int messages_ = 0;
};

void expect_values(const Tensor& tensor, const std::vector<float>& values) {
  EXPECT_TRUE(tensor.flatten().equal(at::tensor(values))) << tensor;
}

void run_rank(int rank, int port) {
  const Placement placement{
      .rank = rank, .ranks = 4, .local_rank = rank, .local_ranks = 4, .meeting_point = MeetingPoint{"localhost", port}};
  const auto transport =
      connect_c10d(placement, [](const auto& store, int rank_in_group, const std::vector<int>& members) {
        return c10::make_intrusive<StoreBackend>(store, rank_in_group, static_cast<int>(members.size()));
      });
  const auto own = static_cast<float>(rank);

  const Tensor whole = at::zeros({4, 1});
  transport->make_group("world", {0, 1, 2, 3})->all_gather({{whole, whole[rank].fill_(own)}}).wait();
  expect_values(whole, {0, 1, 2, 3});

  // Two groups of one name at once, each numbered against the order of the ranks.
  const int low = rank % 2;
  const auto pair = transport->make_group("pair", {low + 2, low});
  const auto sum = static_cast<float>(2 * low + 2);
  EXPECT_EQ(pair->rank(), rank == low ? 1 : 0);
  const Tensor scalar = at::full({}, own);
  pair->all_reduce({scalar}).wait();
  expect_values(scalar, {sum});

  const Tensor terms = at::tensor({own, 10 * own});
  pair->reduce_scatter({{terms, terms.narrow(0, pair->rank(), 1)}}).wait();
  expect_values(terms[pair->rank()], {pair->rank() == 0 ? sum : 10 * sum});

  const Tensors letters{at::full({1}, own), at::full({2}, -own)};
  (pair->rank() == 0 ? pair->send(letters, 1) : pair->receive(letters, 0)).wait();
  expect_values(at::cat(letters), {sum / 2 + 1, -sum / 2 - 1, -sum / 2 - 1});
  // This back end has no all-to-all of its own. Each keeps its first row, and sends its last two.
  const bool is_first = pair->rank() == 0;
  const RowExchange rows{
      .from = at::tensor({own, 10 + own, 20 + own}),
      .sent = is_first ? std::vector<Range>{{0, 1}, {1, 3}} : std::vector<Range>{{1, 3}, {0, 1}},
      .to = at::zeros({4}),
      .received = is_first ? std::vector<Range>{{3, 4}, {0, 2}} : std::vector<Range>{{0, 2}, {3, 4}}};
  pair->all_to_all(rows).wait();
  expect_values(rows.to, {10 + sum - own, 20 + sum - own, 0, own});
  pair->all_reduce({}).wait();
  pair->all_gather({}).wait();
  pair->reduce_scatter({}).wait();

  // Odd ranks have no news. The others' texts, and the answer, take from less than one request to several.
  const auto hosts = transport->make_host_group();
  int root = 0;
  for (const std::size_t length : {1, 1 << 20, 9 << 20, 0}) {
    const auto news_of = [length](int sender) { return std::string(sender % 2 == 0 ? length : 0, "abcd"[sender]); };
    const Decide last_news = [&](const std::vector<std::string>& all) {
      EXPECT_EQ(rank, root);
      EXPECT_TRUE(all == std::vector({news_of(0), news_of(1), news_of(2), news_of(3)}));
      return all[2];
    };
    std::string text = news_of(rank);
    hosts->confer(text, last_news, root).wait();
    EXPECT_TRUE(text == news_of(2));
    ++root;
  }
  transport->shut_down();
}

TEST(C10dTransport, RanksMeetAtTheStoreAndCommunicate) {
  const int port = Listener(loopback_address).port();
  std::vector<std::jthread> ranks(4);
  for (int rank = 0; rank < 4; ++rank) ranks[rank] = std::jthread(run_rank, rank, port);
}

TEST(Meeting, RanksMeetInALaunchersStoreWhateverEarlierAttemptsLeftThere) {
  Listener listener(loopback_address);
  const MeetingPoint point{loopback_address, listener.port(), /*is_served=*/true};
  c10d::TCPStore served(point.host, {.port = static_cast<std::uint16_t>(point.port),
                                     .isServer = true,
                                     .waitWorkers = false,
                                     .masterListenFd = listener.release()});
  const auto take_part = [&](int rank) {
    const auto store = open_store({.rank = rank, .ranks = 3, .meeting_point = point});
    EXPECT_LE(store->add("ranks here", 1), 3);
    store->set(std::to_string(rank), "here");
    store->wait({"0", "1", "2"});
  };
  const auto meet = [&](const std::function<void()>& before_first_rank) {
    const std::jthread second(take_part, 1);
    const std::jthread third(take_part, 2);
    before_first_rank();
    take_part(0);
  };
  meet([] {});
  meet([] {});
  // Rank 0 opened an attempt and died, and the others have joined that one.
  served.add("keel/3/open", 1);
  served.add("keel/attempts", 1);
  meet([&] { served.wait({"keel/3/3 ranks"}); });
  EXPECT_EQ(served.add("keel/attempts", 0), 4);
}

TEST(Listener, ATakenPortIsNamed) {
  const Listener first(loopback_address);
  EXPECT_THAT(error_of([&] { Listener(loopback_address, first.port()); }, ExitStatus::failed),
              ::testing::HasSubstr(std::to_string(first.port())));
}

}  // namespace
}  // namespace keel::testing
