#include "comm/c10d/store_group.h"

#include <ATen/ops/empty.h>

#include <cstring>
#include <span>
#include <thread>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "base/error.h"
#include "comm/signature.h"

namespace keel {
namespace {

using Bytes = std::vector<std::uint8_t>;

/// Ranks wait here while one downloads or tokenises. It is the watchdog that notices a lost one.
constexpr std::chrono::hours longest_wait{48};
/// The store takes at most 8 MiB in a request.
constexpr std::size_t longest_note = 1 << 20;

/// Stands before some bytes of a whole.
struct Note {
  std::size_t offset;
  std::size_t size;
};

std::span<std::uint8_t> contents_of(const Tensor& tensor) {
  TORCH_CHECK(tensor.is_cpu() && tensor.is_contiguous(), "the store carries only contiguous CPU tensors");
  return {static_cast<std::uint8_t*>(tensor.data_ptr()), tensor.nbytes()};
}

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
  StoreGroup(c10::intrusive_ptr<c10d::Store> store, int rank, int size) : Group(rank, size), store_(std::move(store)) {}

  Pending all_gather(const std::vector<WholeAndPart>& tensors) override {
    return Pending([this, tensors] {
      for (const WholeAndPart& pair : tensors) or_name_first_rank([&] { gather(pair); });
    });
  }

  Pending all_reduce(const std::vector<Tensor>& tensors) override {
    return Pending([this, tensors] {
      for (const Tensor& tensor : tensors) {
        const Tensor terms = at::empty({size(), tensor.numel()}, tensor.options());
        all_gather({{terms, tensor}}).wait();
        tensor.copy_(terms.sum(0).view_as(tensor));
      }
    });
  }

  Pending reduce_scatter(const std::vector<WholeAndPart>& /*tensors*/) override { unsupported(); }
  Pending send(const std::vector<Tensor>& /*tensors*/, int /*to*/) override { unsupported(); }
  Pending receive(const std::vector<Tensor>& /*tensors*/, int /*from*/) override { unsupported(); }

 private:
  [[noreturn]] static void unsupported() { throw std::logic_error("hosts only gather and sum"); }

  void gather(const WholeAndPart& pair) {
    // Calls that differ get different keys, and so never meet.
    const std::string call = fmt::format("{}-{:x}/", ++calls_, Signature("", std::vector{pair}).digest);
    post(call, contents_of(pair.part));
    if (store_->add(call + "arrived", 1) == size()) {
      store_->set(call + "has notes", Bytes{static_cast<std::uint8_t>(store_->check({call + "notes"}))});
      // All have arrived at this call, so all have read the last.
      if (!last_call_.empty()) {
        for (const char* key : {"arrived", "has notes", "notes"}) store_->deleteKey(last_call_ + key);
      }
    }
    last_call_ = call;
    store_->wait({call + "has notes"}, longest_wait);
    const std::span<std::uint8_t> whole = contents_of(pair.whole);
    std::ranges::fill(whole, 0);
    if (store_->get(call + "has notes").at(0) != 0) read_notes(store_->get(call + "notes"), whole);
  }

  void post(const std::string& call, std::span<const std::uint8_t> part) {
    std::size_t end = part.size();
    while (end > 0 && part[end - 1] == 0) --end;
    for (std::size_t first = 0; first < end; first += longest_note) {
      const Note note{rank() * part.size() + first, std::min(longest_note, end - first)};
      Bytes bytes(sizeof note + note.size);
      std::memcpy(bytes.data(), &note, sizeof note);
      std::memcpy(bytes.data() + sizeof note, part.data() + first, note.size);
      store_->append(call + "notes", bytes);
    }
  }

  static void read_notes(std::span<const std::uint8_t> notes, std::span<std::uint8_t> whole) {
    constexpr const char* garbled = "the store holds a message that no rank sent";
    while (!notes.empty()) {
      Note note{};
      TORCH_CHECK(notes.size() >= sizeof note, garbled);
      std::memcpy(&note, notes.data(), sizeof note);
      notes = notes.subspan(sizeof note);
      TORCH_CHECK(note.size <= notes.size() && note.offset <= whole.size() && note.size <= whole.size() - note.offset,
                  garbled);
      std::memcpy(whole.data() + note.offset, notes.data(), note.size);
      notes = notes.subspan(note.size);
    }
  }

  c10::intrusive_ptr<c10d::Store> store_;
  std::int64_t calls_ = 0;
  std::string last_call_;
};

}  // namespace

std::unique_ptr<Group> make_store_group(c10::intrusive_ptr<c10d::Store> store, int rank, int size) {
  return std::make_unique<StoreGroup>(std::move(store), rank, size);
}

}  // namespace keel
