#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/action.h"
#include "engine/outline.h"
#include "nn/model.h"

namespace keel {

enum class Axis { tensor, context, data, pipeline, expert };
constexpr std::size_t axis_count = 5;

/// One call on a Group.
struct Call {
  enum class Kind { all_reduce, all_gather, reduce_scatter, send, receive, all_to_all };

  Kind kind = Kind::all_reduce;
  std::string group;
  // The members are evenly spaced. Outside the world group, the first is counted from the caller, so that a call
  // holds for like ranks.
  int first = 0;
  int stride = 0;
  int members = 0;
  std::int64_t bytes = 0;    ///< Of the whole tensors.
  std::uint64_t layout = 0;  ///< A digest of their sizes and types.
  Axis axis = Axis::data;
  double bytes_sent = 0;  ///< By this rank.
  double seconds = 0;
  std::int64_t number = 0;  ///< Among the rank's calls.
  double ends_at = 0;       ///< Counted from the start of its action.
  bool is_awaited = false;  ///< Within that action.
};

/// What a rehearsal saw an action do.
struct Cost {
  double seconds = 0;    ///< Apart from its calls.
  double launching = 0;  ///< What the host takes to start an accelerator's work, which runs meanwhile.
  std::vector<Call> calls;
  double waiting = 0;      ///< For the calls that it awaits itself: what its own work does not hide of them.
  std::int64_t kept = 0;   ///< The change in the device's live bytes.
  std::int64_t crest = 0;  ///< How far they rose meanwhile.
  bool is_known = false;
};

/// Numbers blocks so that those with the same number do the same work, and units likewise. They are numbered as they
/// first appear, so a model cut down to one block of each kind has the same numbers.
struct Kinds {
  std::vector<int> blocks;
  std::vector<int> units;
};

Kinds find_kinds(const Model& model, const Outline& outline);

/// Keeps the first block of each kind, and their parameters.
Model one_block_of_each_kind(Model model);

/// One rank's costs by kind of action, which stand for any program of such actions.
class CostBook {
 public:
  /// A cost that is not known is zero.
  const Cost& of(const Action& action, const Kinds& kinds) const;
  void set(const Action& action, const Kinds& kinds, Cost cost);
  /// Adds the other's costs of computations to this book.
  void take_computations(const CostBook& other);

  /// What follows the program: the last sums, the gradient's norm and the update.
  Cost ending;

 private:
  std::vector<Cost> costs_;
  Cost unknown_;
};

}  // namespace keel
