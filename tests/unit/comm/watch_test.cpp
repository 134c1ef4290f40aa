// The watchdog's rules, on made-up times. tests/peers/comm/test_watchdog.py tries them on real processes.
#include <poll.h>

#include <barrier>
#include <thread>

#include "comm/watch/judge.h"
#include "comm/watch/straggler.h"
#include "comm/watch/switchboard.h"
#include "comm/watch/vitals.h"
#include "support/fixtures.h"

namespace keel::watch {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Optional;
using ::testing::StartsWith;

constexpr double timeout = 10;

TEST(Beat, SurvivesTheTripWhateverItsText) {
  const std::vector<Ledger> ledgers{{"a\tb", 2, 7, 5, 6, {{7, -1, 12, "all-reduce"}}}, {"unused"}};
  const Beat sent{Standing::overdue, 1.5, "a\nb\\n", "", "c\t\\", encode(ledgers), DeviceFault::mute};
  EXPECT_EQ(encode(sent).find('\n'), std::string::npos);
  const Beat got = decode_beat(encode(sent));
  EXPECT_EQ(got.standing, Standing::overdue);
  EXPECT_EQ(got.device_fault, DeviceFault::mute);
  EXPECT_EQ(got.whereabouts(), "in a\nb\\n, holding c\t\\");
  const std::vector<Ledger> read = decode_ledgers(got.ledgers);
  ASSERT_EQ(read.size(), 2);
  EXPECT_THAT(read[0], ::testing::FieldsAre("a\tb", 2, 7, 5, 6, ::testing::_));
  EXPECT_THAT(read[0].recent, ElementsAre(Field(&Call::signature, -1)));
}

TEST(Beat, ListsAreShort) {
  EXPECT_EQ(list_records({"b:9", "a:3", "a:1", "a:2", "a:2", "a:7", "sample 4"}), "a:1-3, 7; b:9; sample 4");
  std::vector<std::string> many(100);
  for (int i = 0; i < 100; ++i) many[i] = fmt::format("a:{}", 2 * i);
  EXPECT_THAT(list_records(many), ::testing::EndsWith("60, 62 and 68 more"));
  EXPECT_EQ(list_ranks({0, 1, 2, 5}), "ranks 0-2, 5");
}

/// The standing after a rank has stayed in one place for `seconds`. `tick` makes each second's change.
Standing standing_after(int seconds, Snapshot seen, const std::function<void(Snapshot&)>& tick = {}) {
  Vitals vitals(timeout);
  for (int now = 0; now < seconds; ++now) {
    vitals.assess(seen, now);
    if (tick) tick(seen);
  }
  return vitals.assess(seen, seconds).standing;
}

void use_main_thread(Snapshot& seen) { seen.main_cpu_seconds += 0.5; }
void use_helpers(Snapshot& seen) { seen.helper_cpu_seconds += 0.5; }

TEST(Vitals, AnIdleRankIsStuckAfterTheTimeout) {
  EXPECT_EQ(standing_after(10, {.pace = Pace::steady}), Standing::working);
  EXPECT_EQ(standing_after(11, {.pace = Pace::steady}), Standing::stuck);
}

TEST(Vitals, ARankThatSaysItWaitsIsNeverStuckWhetherItSleepsOrSpins) {
  const Snapshot waiting{.pace = Pace::steady, .wait = Snapshot::Wait::call};
  EXPECT_EQ(standing_after(10, waiting), Standing::waiting);
  EXPECT_EQ(standing_after(1000, waiting), Standing::overdue);
  EXPECT_EQ(standing_after(1000, waiting, use_main_thread), Standing::overdue);
}

TEST(Vitals, ComputingIsLifeUntilItIsUnheardOf) {
  EXPECT_EQ(standing_after(1000, {.pace = Pace::steady}, use_main_thread), Standing::working);
  EXPECT_EQ(standing_after(1000, {.pace = Pace::steady}, use_helpers), Standing::working);
  const Snapshot after_updates{.pace = Pace::steady, .longest_update_seconds = 2};
  EXPECT_EQ(standing_after(199, after_updates, use_main_thread), Standing::working);
  EXPECT_EQ(standing_after(201, after_updates, use_main_thread), Standing::spinning);
}

TEST(Vitals, ABriefCallHasABoundBeforeAnyUpdate) {
  const auto stay_in_call = [](Snapshot& seen) {
    use_main_thread(seen);
    ++seen.brief_call_seconds;
  };
  for (const Pace pace : {Pace::steady, Pace::files}) {
    EXPECT_EQ(standing_after(99, {.pace = pace}, stay_in_call), Standing::working);
    EXPECT_EQ(standing_after(102, {.pace = pace}, stay_in_call), Standing::spinning);
    // Many calls in one action are slow work.
    EXPECT_EQ(standing_after(1000, {.pace = pace, .brief_call_seconds = 5}, use_main_thread), Standing::working);
  }
}

TEST(Vitals, ASlowDiskIsLifeButADeadOneIsNot) {
  const Snapshot saving{.pace = Pace::files, .reads_and_writes = 0};
  EXPECT_EQ(standing_after(1000, saving, [](Snapshot& seen) { ++*seen.reads_and_writes; }), Standing::working);
  EXPECT_EQ(standing_after(100, saving), Standing::working);
  EXPECT_EQ(standing_after(101, saving), Standing::stuck);
}

TEST(Vitals, APausedReaderOfTheOutputIsNoFault) {
  EXPECT_EQ(standing_after(1000, {.pace = Pace::steady, .output_is_full = true}), Standing::working);
}

TEST(Vitals, AnAcceleratorsHelperThreadsProveNothing) {
  const auto poll_and_spin = [](Snapshot& seen) {
    ++seen.device->polls;
    use_helpers(seen);
  };
  EXPECT_EQ(standing_after(11, {.pace = Pace::steady, .device = DeviceView{}}, poll_and_spin), Standing::stuck);
}

TEST(Activity, CountsTheReadsAndWritesOfOtherThreadsOnly) {
  const Activity activity;
  // UBSan writes to a pipe when it first meets a type.
  static_cast<void>(activity.snapshot());
  const auto before = activity.snapshot().reads_and_writes;
  EXPECT_EQ(activity.snapshot().reads_and_writes, before);
  const keel::testing::ScratchFolder folder;
  std::jthread([&] { folder.write("file", "text"); }).join();
  EXPECT_GT(activity.snapshot().reads_and_writes, before);
}

Beat waiting_beat(Standing standing = Standing::waiting, const std::vector<Ledger>& ledgers = {}) {
  return {.standing = standing, .place = "update 3", .awaited = "a sum", .ledgers = encode(ledgers)};
}

class FourRanks : public ::testing::Test {
 protected:
  void hear(const std::vector<int>& ranks, const Beat& beat, double now) {
    for (const int rank : ranks) judge.heard(rank, beat, now);
  }

  Judge judge{{"a", "a", "b", "b"}, timeout, 0};
};

TEST_F(FourRanks, TheFirstToDieIsNamed) {
  hear({0, 1, 3}, waiting_beat(), 1);
  hear({2}, {.place = "update 3, layer 1", .records = "x:4"}, 1);
  judge.lost(2, 1.01);
  judge.lost(0, 1.05);
  EXPECT_EQ(judge.verdict(1.06), std::nullopt);
  EXPECT_THAT(judge.verdict(1.2),
              Optional(AllOf(StartsWith("rank 2 on b was lost"), HasSubstr("seen in update 3, layer 1, holding x:4."),
                             HasSubstr("ranks 1, 3 waiting in update 3, for a sum"))));
}

TEST_F(FourRanks, ASilentHostIsNamedWithAllItsRanks) {
  hear({2, 3}, waiting_beat(), 1);
  hear({0, 1}, waiting_beat(), 10.9);
  EXPECT_EQ(judge.verdict(11), std::nullopt);
  EXPECT_THAT(judge.verdict(11.1), Optional(AllOf(StartsWith("rank 2 on b stalled"), HasSubstr("cut off"),
                                                  HasSubstr("The same goes for rank 3 on b."))));
}

TEST_F(FourRanks, OneThatHasLeftIsNotMissed) {
  judge.left(1, 1);
  judge.lost(1, 1);
  hear({0, 2, 3}, {}, 100);
  EXPECT_EQ(judge.verdict(100), std::nullopt);
}

TEST_F(FourRanks, ALongWaitForOneThatHasJustLeftIsNoFault) {
  hear({0, 2, 3}, {.standing = Standing::overdue}, 100);
  judge.left(1, 100);
  EXPECT_EQ(judge.verdict(100), std::nullopt);
  hear({0, 2, 3}, {.standing = Standing::overdue}, 200);
  EXPECT_THAT(judge.verdict(200), Optional(HasSubstr("stalled")));
}

TEST_F(FourRanks, WaitingForOneAtWorkIsNoFault) {
  hear({1, 2, 3}, waiting_beat(Standing::overdue, {{"world", 4, 2, 1, 2}}), 500);
  hear({0}, {.ledgers = encode(std::vector<Ledger>{{"world", 4, 1, 1}})}, 500);
  EXPECT_EQ(judge.verdict(500), std::nullopt);
}

TEST_F(FourRanks, TheMinorityEnteredTheWrongCollective) {
  hear({1, 2, 3}, waiting_beat(Standing::waiting, {{"world", 4, 5, 4, 5, {{5, 1, 8, "all-reduce"}}}}), 2);
  hear({0}, waiting_beat(Standing::waiting, {{"world", 4, 5, 4, 5, {{5, 2, 8, "all-gather"}}}}), 2);
  EXPECT_THAT(judge.verdict(2), Optional(AllOf(StartsWith("rank 0 on a entered a different collective: all-gather 5"),
                                               HasSubstr("ranks 1-3 entered all-reduce 5"))));
}

TEST_F(FourRanks, OneThatWaitsInAnotherGroupIsNamed) {
  hear({0, 1, 3}, waiting_beat(Standing::overdue, {{"world", 4, 5, 4, 5}, {"shards", 4, 8, 8}}), 12);
  hear({2}, waiting_beat(Standing::overdue, {{"world", 4, 4, 4}, {"shards", 4, 9, 8, 9}}), 12);
  EXPECT_THAT(judge.verdict(12),
              Optional(StartsWith("rank 2 on b entered a different collective: it never made call 5 of group world")));
}

TEST_F(FourRanks, WhenAllWaitInOneCallTheNetworkIsBlamed) {
  hear({0, 1, 2, 3}, waiting_beat(Standing::overdue, {{"world", 4, 5, 4, 5}}), 12);
  EXPECT_THAT(judge.verdict(12), Optional(HasSubstr("the network moves no data")));
}

TEST_F(FourRanks, ADeadLinkIsNamedAndNotTheRanksThatItHoldsUp) {
  hear({0, 1}, waiting_beat(Standing::overdue, {{"world", 4, 5, 4, 5}, {"tensor[0,1]", 2, 9, 9}}), 12);
  hear({2}, waiting_beat(Standing::overdue, {{"world", 4, 5, 4, 5}, {"tensor[2,3]", 2, 9, 9}}), 12);
  hear({3}, waiting_beat(Standing::overdue, {{"world", 4, 4, 4}, {"tensor[2,3]", 2, 9, 8, 9}}), 12);
  EXPECT_THAT(judge.verdict(12), Optional(AllOf(StartsWith("rank 3 on b stalled"), HasSubstr("and rank 2 finished"))));
}

TEST_F(FourRanks, ADeviceWithAnOpenCallIsNamedOnlyIfNoRankIsAtWork) {
  const auto overdue = [](DeviceFault fault) { return Beat{.standing = Standing::overdue, .device_fault = fault}; };
  hear({0}, {}, 12);
  hear({1, 3}, overdue(DeviceFault::mute), 12);
  hear({2}, overdue(DeviceFault::hung), 12);
  EXPECT_EQ(judge.verdict(12), std::nullopt);
  hear({0}, waiting_beat(Standing::overdue), 12);
  EXPECT_THAT(judge.verdict(12), Optional(AllOf(StartsWith("rank 2 on b stalled"), HasSubstr("finished no work"))));
}

TEST(Stragglers, AreNamedOnceAndOnlyIfTheyLast) {
  StragglerFinder finder(3);
  EXPECT_THAT(finder.add_stretch({1, 2, 1}), IsEmpty());
  EXPECT_THAT(finder.add_stretch({1, 1, 2}), IsEmpty());
  EXPECT_THAT(finder.add_stretch({1.4, 1, 3}), ElementsAre(Field(&Straggler::rank, 2)));
  EXPECT_THAT(finder.add_stretch({1.4, 1, 3}), IsEmpty());
}

TEST(Stragglers, AreComparedWithinTheirStage) {
  StragglerFinder finder(2);
  finder.add_stretch({2, 1, 4, 4});
  EXPECT_THAT(finder.add_stretch({2, 1, 4, 4}), ElementsAre(Field(&Straggler::rank, 0)));
}

TEST(Switchboard, HearsItsRanksAndDropsStrayCallers) {
  std::vector<std::string> texts(2);
  std::vector<std::string> decisions(2);
  std::barrier both(2);
  std::vector<std::optional<Switchboard>> boards(2);
  const auto open = [&](int rank) {
    boards[rank].emplace(Placement{rank, 2, rank, 2}, [&](const std::string& text, const Decide& decide, int root) {
      texts[rank] = text;
      both.arrive_and_wait();
      if (rank == root) decisions[root] = decide(texts);
      both.arrive_and_wait();
      return decisions[root];
    });
  };
  {
    const std::jthread other(open, 1);
    open(0);
  }
  const std::vector<std::string> card = unpack(unpack(decisions[0]).at(3));
  ASSERT_EQ(card.at(2), "127.0.0.1");
  Link stray(dial(card[2], std::stoi(card[1])));

  std::vector<Switchboard::Event> events;
  std::vector<std::string> answers;
  for (bool stray_is_connected = true; stray_is_connected || events.empty(); ::poll(nullptr, 0, 1)) {
    stray.send(pack({"another run", "1"}));
    stray_is_connected = stray_is_connected && stray.receive(answers);
    boards[1]->receive();
    boards[1]->tell_judges("beat");
    std::ranges::copy(boards[0]->receive(), std::back_inserter(events));
  }
  EXPECT_THAT(events, ::testing::Each(AllOf(Field(&Switchboard::Event::rank, 1),
                                            Field(&Switchboard::Event::line, Optional(std::string("beat"))))));
}

}  // namespace
}  // namespace keel::watch
