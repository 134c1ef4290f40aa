#include "comm/c10d/store_group.h"

#include <cstring>
#include <thread>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "base/error.h"
#include "comm/confer.h"

namespace keel {
namespace {

using Bytes = std::vector<std::uint8_t>;

/// Ranks wait here while one downloads or tokenises. It is the watchdog that notices a lost one.
constexpr std::chrono::hours longest_wait{48};
/// The store takes at most 8 MiB in a request.
constexpr std::size_t longest_note = 1 << 20;

// The first counts arrivals over all calls. The others are emptied or replaced by each call's root.
constexpr const char* arrivals_key = "arrivals";
constexpr const char* notes_key = "notes";
std::string all_in_key(std::int64_t call) { return fmt::format("all in {}", call); }
std::string answer_key(std::int64_t call, std::size_t piece) { return fmt::format("answer {}.{}", call, piece); }

/// Stands before a piece of a rank's text.
struct Note {
  std::uint32_t rank;
  std::uint32_t size;
};

template <typename Work>
void or_name_first_rank(const Work& work) {
  try {
    work();
  } catch (const c10::DistNetworkError&) {
    // The watchdog, which can say what became of rank 0, speaks first.
    std::this_thread::sleep_for(std::chrono::seconds(5));
    throw Error(ExitStatus::rank_lost, "the store at which the ranks met is gone. Look at rank 0 or its launcher.");
  }
}

class StoreGroup final : public Group {
 public:
  StoreGroup(c10::intrusive_ptr<c10d::Store> store, int rank, int size) : Group(rank, size), store_(std::move(store)) {
    store_->setTimeout(longest_wait);
  }

  Pending confer(std::string& text, const Decide& decide, int root) override {
    return Pending([this, &text, &decide, root] {
      or_name_first_rank([&] {
        ++call_;
        // The root's note, however short, makes sure that there is a key to read.
        if (rank() == root || !text.empty()) post(text);
        if (store_->add(arrivals_key, 1) == call_ * size()) store_->set(all_in_key(call_), Bytes{1});
        text = rank() == root ? answer(decide) : await_answer();
        last_pieces_ = pieces_of(text);
      });
    });
  }

  Pending all_reduce(const std::vector<Tensor>& /*tensors*/) override { unsupported(); }
  Pending all_gather(const std::vector<WholeAndPart>& /*tensors*/) override { unsupported(); }
  Pending reduce_scatter(const std::vector<WholeAndPart>& /*tensors*/) override { unsupported(); }
  Pending send(const std::vector<Tensor>& /*tensors*/, int /*to*/) override { unsupported(); }
  Pending receive(const std::vector<Tensor>& /*tensors*/, int /*from*/) override { unsupported(); }

 private:
  [[noreturn]] static void unsupported() { throw std::logic_error("the store carries no tensors"); }

  /// The last is never full, which marks it.
  static std::size_t pieces_of(const std::string& text) { return text.size() / longest_note + 1; }

  void post(const std::string& text) {
    for (std::size_t piece = 0; piece < pieces_of(text); ++piece) {
      const std::string_view part = std::string_view(text).substr(piece * longest_note, longest_note);
      const Note note{static_cast<std::uint32_t>(rank()), static_cast<std::uint32_t>(part.size())};
      Bytes bytes(sizeof note + part.size());
      std::memcpy(bytes.data(), &note, sizeof note);
      std::ranges::copy(part, bytes.begin() + sizeof note);
      store_->append(notes_key, bytes);
    }
  }

  std::vector<std::string> read_notes() {
    constexpr const char* garbled = "the store holds a message that no rank sent";
    const std::string all = store_->get_to_str(notes_key);
    std::vector<std::string> texts(size());
    for (std::string_view rest = all; !rest.empty();) {
      Note note{};
      TORCH_CHECK(rest.size() >= sizeof note, garbled);
      std::memcpy(&note, rest.data(), sizeof note);
      rest.remove_prefix(sizeof note);
      TORCH_CHECK(note.size <= rest.size() && note.rank < texts.size(), garbled);
      texts[note.rank] += rest.substr(0, note.size);
      rest.remove_prefix(note.size);
    }
    return texts;
  }

  std::string answer(const Decide& decide) {
    store_->wait({all_in_key(call_)}, longest_wait);
    const std::vector<std::string> texts = read_notes();
    // All have arrived at this call, so all have read the last answer, and none writes before it has this one.
    store_->deleteKey(notes_key);
    store_->deleteKey(all_in_key(call_));
    for (std::size_t piece = 0; piece < last_pieces_; ++piece) store_->deleteKey(answer_key(call_ - 1, piece));
    std::string text = decide(texts);
    for (std::size_t piece = 0; piece < pieces_of(text); ++piece)
      store_->set(answer_key(call_, piece), text.substr(piece * longest_note, longest_note));
    return text;
  }

  std::string await_answer() {
    std::string text;
    for (std::size_t piece = 0; piece < pieces_of(text); ++piece) text += store_->get_to_str(answer_key(call_, piece));
    return text;
  }

  c10::intrusive_ptr<c10d::Store> store_;
  std::int64_t call_ = 0;
  std::size_t last_pieces_ = 0;
};

}  // namespace

std::unique_ptr<Group> make_store_group(c10::intrusive_ptr<c10d::Store> store, int rank, int size) {
  return std::make_unique<StoreGroup>(std::move(store), rank, size);
}

}  // namespace keel
