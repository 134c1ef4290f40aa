#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace keel::watch {

/// A rank's own view of its main thread.
enum class Standing {
  working,
  waiting,   ///< For other ranks.
  overdue,   ///< It has waited for a timeout, which is a fault only if all ranks have.
  stuck,     ///< It neither waits for others nor runs.
  spinning,  ///< It runs, but has been in one place for far longer than any update took.
};

/// One use of a group.
struct Call {
  std::int64_t number = 0;     ///< Within the group, from 1.
  std::int64_t signature = 0;  ///< Equal for calls that belong together.
  std::int64_t bytes = 0;
  std::string kind;

  /// "all-reduce 7 (1.5 KiB)"
  std::string text() const;
};

/// What one rank has done in one group.
struct Ledger {
  std::string group;  ///< "tensor[4,5..7]", on all of its members.
  std::int64_t calls = 0;
  std::int64_t awaited = 0;  ///< The last call that it waited for, or still does.
  std::vector<Call> recent;
};

/// What a rank tells the judges, several times a second.
struct Beat {
  Standing standing = Standing::working;
  double unmoved_seconds = 0;
  std::string place;    ///< "update 3, the forward pass of layer 2"
  std::string awaited;  ///< The call that it waits for, if any.
  std::string records;
  std::string ledgers;  ///< Encoded, since they are seldom read. Empty while the rank moves.

  /// "in update 3, the forward pass of layer 2, holding a.jsonl:4"
  std::string whereabouts() const;
};

/// Fields of any text as one line with no line end, and back. Such lines may be fields themselves.
std::string pack(const std::vector<std::string>& fields);
std::vector<std::string> unpack(std::string_view line);

std::string encode(const Beat& beat);
Beat decode_beat(std::string_view line);

std::string encode(const std::vector<Ledger>& ledgers);
std::vector<Ledger> decode_ledgers(std::string_view line);

/// Origins such as "a.jsonl:4" and "a.jsonl:5" as "a.jsonl:4-5", cut short if there are many.
std::string list_records(const std::vector<std::string>& origins);

/// "rank 3", or "ranks 0-2, 5", cut short if there are many. `ranks` ascend.
std::string list_ranks(const std::vector<int>& ranks);

}  // namespace keel::watch
