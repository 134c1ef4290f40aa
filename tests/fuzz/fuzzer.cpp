// libFuzzer's entry points: `keel_fuzz --target=NAME [libFuzzer's flags] FOLDER`. It puts the target's seeds in the
// folder.
#include <algorithm>
#include <cstdlib>
#include <span>

#include "mutation.h"
#include "support/scratch_folder.h"
#include "target.h"

namespace {

using namespace keel;

struct Session {
  fuzz::Target target;
  testing::ScratchFolder scratch;
};

/// libFuzzer passes no context to its callbacks.
Session& session() {
  static Session only;
  return only;
}

}  // namespace

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  const std::span words(*arguments, *count);
  const std::vector<fuzz::Target> targets = fuzz::all_targets();
  const auto chosen = std::ranges::find_if(targets, [&](const fuzz::Target& target) {
    return std::ranges::count(words, fmt::format("--target={}", target.name)) > 0;
  });
  if (chosen == targets.end()) {
    for (const fuzz::Target& target : targets) fmt::print("{}\n", target.name);
    std::exit(std::ranges::count(words, std::string("--list")) > 0 ? EXIT_SUCCESS : EXIT_FAILURE);
  }
  session().target = *chosen;
  if (const fs::path corpus = words.back(); fs::is_directory(corpus)) {
    int number = 0;
    for (const std::string& seed : chosen->seeds(session().scratch.path()))
      fuzz::write_input(corpus / fmt::format("seed-{}", ++number), seed);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  fuzz::accepts(session().target, {reinterpret_cast<const char*>(data), size}, session().scratch.path());
  return 0;
}

/// Half of the edits are libFuzzer's own.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t room, unsigned seed) {
  if (seed % 2 == 0) return LLVMFuzzerMutate(data, size, room);
  char* text = reinterpret_cast<char*>(data);
  return fuzz::mutated({text, size}, seed).copy(text, room);
}
