#include "plan/rehearsal/schedule_check.h"

#include <map>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "engine/program.h"

namespace keel {
namespace {

Error broken_schedule(const std::string& fault) {
  return failure("the schedule is broken: {}. This is a fault in keel or in a custom block; choose another layout.",
                 fault);
}

/// Where a script stands: at a call of an action, or of the ending that follows the last action.
class Cursor {
 public:
  Cursor(const Script& script, const Kinds& kinds) : script_(&script), kinds_(&kinds) { settle(); }

  int rank() const { return script_->rank; }
  bool is_done() const { return action_ > script_->program.size(); }
  const Action* action() const { return action_ < script_->program.size() ? &script_->program[action_] : nullptr; }
  const Call& call() const { return cost().calls[call_]; }
  int first_member() const {
    // Pipeline ranks that are alike share a book, whose `first` counts from only one of them.
    if (call().group == "pipeline") return rank() % call().stride;
    return call().group == "world" ? 0 : rank() + call().first;
  }

  bool is_at_group_of(const Cursor& other) const {
    return !is_done() && first_member() == other.first_member() && call().stride == other.call().stride &&
           call().members == other.call().members && call().group == other.call().group;
  }

  void advance() {
    ++call_;
    settle();
  }

 private:
  const Cost& cost() const {
    return action() != nullptr ? script_->book->of(*action(), *kinds_) : script_->book->ending;
  }

  void settle() {
    for (; !is_done() && call_ == cost().calls.size(); call_ = 0) ++action_;
  }

  const Script* script_;
  const Kinds* kinds_;
  std::size_t action_ = 0;
  std::size_t call_ = 0;
};

bool is_transfer(const Call& call) { return call.kind == Call::Kind::send || call.kind == Call::Kind::receive; }

bool calls_match(const Cursor& a, const Cursor& b) {
  const bool kinds_match =
      is_transfer(a.call()) ? is_transfer(b.call()) && a.call().kind != b.call().kind : a.call().kind == b.call().kind;
  if (!kinds_match || a.call().layout != b.call().layout) return false;
  if (a.action() == nullptr || b.action() == nullptr) return a.action() == b.action();
  return a.action()->subject == b.action()->subject && a.action()->micro_batch == b.action()->micro_batch &&
         (is_transfer(a.call()) || a.action()->kind == b.action()->kind);
}

class ScriptPlayer {
 public:
  ScriptPlayer(const std::vector<Script>& scripts, const Outline& outline, const Kinds& kinds) : outline_(outline) {
    cursors_.reserve(scripts.size());
    for (const Script& script : scripts) cursors_.emplace_back(script, kinds);
  }

  void play() {
    for (bool moved = true; std::exchange(moved, false);) {
      for (const Cursor& cursor : cursors_) {
        while (!cursor.is_done() && meet(cursor)) moved = true;
      }
    }
    const auto stuck = std::ranges::find_if_not(cursors_, &Cursor::is_done);
    if (stuck != cursors_.end()) throw broken_schedule("it deadlocks, as " + describe_waits(*stuck));
  }

 private:
  const std::vector<Cursor*>& members_with(const Cursor& cursor) {
    const int first = cursor.first_member();
    const int stride = cursor.call().stride;
    const int count = cursor.call().members;
    const auto [entry, is_new] = members_.try_emplace({first, stride, count});
    if (!is_new) return entry->second;
    for (Cursor& other : cursors_) {
      const int place = (other.rank() - first) / stride;
      if (place >= 0 && place < count && first + place * stride == other.rank()) entry->second.push_back(&other);
    }
    return entry->second;
  }

  const Cursor* first_absent(const Cursor& cursor) {
    for (const Cursor* member : members_with(cursor)) {
      if (!member->is_at_group_of(cursor)) return member;
    }
    return nullptr;
  }

  /// Completes the cursor's call, if all of its group have come.
  bool meet(const Cursor& cursor) {
    if (first_absent(cursor) != nullptr) return false;
    const std::vector<Cursor*>& members = members_with(cursor);
    for (const Cursor* member : members) {
      if (member != &cursor && !calls_match(cursor, *member))
        throw broken_schedule(fmt::format("{}, but {}", describe_place(cursor), describe_place(*member)));
    }
    std::ranges::for_each(members, &Cursor::advance);
    return true;
  }

  std::string describe_place(const Cursor& cursor) const {
    if (cursor.is_done()) return fmt::format("rank {} has finished", cursor.rank());
    constexpr std::array names{"an all-reduce", "an all-gather", "a reduce-scatter",
                               "a send",        "a receive",     "an all-to-all"};
    const Call& call = cursor.call();
    return fmt::format("rank {} is in {} of {} bytes in its {} group, at {}", cursor.rank(),
                       names.at(static_cast<std::size_t>(call.kind)), with_commas(call.bytes), call.group,
                       cursor.action() != nullptr ? "`" + describe(*cursor.action(), outline_) + "`" : "the update");
  }

  /// Follows who waits for whom, to a rank that has finished or has come up before.
  std::string describe_waits(const Cursor& first) {
    constexpr std::size_t most_shown = 4;
    std::vector<const Cursor*> chain;
    const Cursor* next = &first;
    for (; next != nullptr && std::ranges::count(chain, next) == 0;
         next = next->is_done() ? nullptr : first_absent(*next))
      chain.push_back(next);
    // Those before a cycle only suffer from it.
    auto shown = next != nullptr ? std::ranges::find(chain, next) : chain.end() - std::min(chain.size(), most_shown);
    std::vector<std::string> places;
    for (; shown != chain.end() && places.size() < most_shown; ++shown) places.push_back(describe_place(**shown));
    return join(places, ", while ");
  }

  const Outline& outline_;
  std::vector<Cursor> cursors_;
  std::map<std::array<int, 3>, std::vector<Cursor*>> members_;
};

void check_awaits(const Script& script, const Outline& outline) {
  using Kind = Action::Kind;
  const std::map<Kind, Kind> await_of{{Kind::send, Kind::await_send},
                                      {Kind::receive, Kind::await_receive},
                                      {Kind::gather, Kind::await_gather},
                                      {Kind::reduce, Kind::await_reduce}};
  std::set<std::tuple<Kind, int, int, Direction>> due;
  for (const Action& action : script.program) {
    if (const auto await = await_of.find(action.kind); await != await_of.end()) {
      due.emplace(await->second, action.subject, action.micro_batch, action.direction);
    } else if (std::ranges::any_of(await_of, [&](const auto& pair) { return pair.second == action.kind; }) &&
               due.erase({action.kind, action.subject, action.micro_batch, action.direction}) == 0) {
      throw broken_schedule(
          fmt::format("rank {} comes to `{}` before it has started that", script.rank, describe(action, outline)));
    }
  }
  if (due.empty()) return;
  const auto [kind, subject, micro_batch, direction] = *due.begin();
  throw broken_schedule(fmt::format("rank {} never comes to `{}`", script.rank,
                                    describe({kind, subject, micro_batch, direction}, outline)));
}

/// A block may compute while its calls are under way, but no later action would wait for them.
void check_blocks_await(const Script& script, const Outline& outline, const Kinds& kinds) {
  for (const Action& action : script.program) {
    if (!action.computes()) continue;
    const std::vector<Call>& calls = script.book->of(action, kinds).calls;
    const auto open = std::ranges::find_if_not(calls, &Call::is_awaited);
    if (open == calls.end()) continue;
    throw broken_schedule(fmt::format("rank {} ends `{}` without waiting for a call in its {} group", script.rank,
                                      describe(action, outline), open->group));
  }
}

}  // namespace

void check_scripts(const std::vector<Script>& scripts, const Outline& outline, const Kinds& kinds) {
  ScriptPlayer(scripts, outline, kinds).play();
  for (const Script& script : scripts) {
    check_awaits(script, outline);
    check_blocks_await(script, outline, kinds);
  }
}

}  // namespace keel
