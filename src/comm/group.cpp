#include "comm/group.h"

#include <ATen/ops/from_blob.h>

#include <stdexcept>

#include "comm/confer.h"

namespace keel {
namespace {

class LoneGroup final : public Group {
 public:
  LoneGroup() : Group(0, 1) {}

  Pending all_reduce(const std::vector<Tensor>& /*tensors*/) override { return {}; }

  Pending all_gather(const std::vector<WholeAndPart>& tensors) override {
    for (const auto& [whole, part] : tensors) copy_unless_same(part, whole);
    return {};
  }

  Pending reduce_scatter(const std::vector<WholeAndPart>& tensors) override {
    for (const auto& [whole, part] : tensors) copy_unless_same(whole, part);
    return {};
  }

  Pending send(const std::vector<Tensor>& /*tensors*/, int /*to*/) override {
    throw std::logic_error("a lone rank has nobody to send to");
  }

  Pending receive(const std::vector<Tensor>& /*tensors*/, int /*from*/) override {
    throw std::logic_error("a lone rank has nobody to receive from");
  }

 private:
  static void copy_unless_same(const Tensor& from, const Tensor& to) {
    if (!from.is_alias_of(to)) to.copy_(from.view_as(to));
  }
};

Tensor view_of_bytes(void* bytes, std::size_t size) {
  return at::from_blob(bytes, {static_cast<std::int64_t>(size)}, at::kByte);
}

void send_text(Group& group, std::string& text, int to) {
  std::size_t size = text.size();
  group.send({view_of_bytes(&size, sizeof size)}, to).wait();
  if (size > 0) group.send({view_of_bytes(text.data(), size)}, to).wait();
}

std::string receive_text(Group& group, int from) {
  std::size_t size = 0;
  group.receive({view_of_bytes(&size, sizeof size)}, from).wait();
  std::string text(size, '\0');
  if (size > 0) group.receive({view_of_bytes(text.data(), size)}, from).wait();
  return text;
}

}  // namespace

Pending Group::all_to_all(const RowExchange& exchange) {
  exchange.received_from(rank()).copy_(exchange.sent_to(rank()));
  // All members take the pairs in one order, and the lower of each sends first, so none waits in a cycle.
  for (int member = 0; member < size(); ++member) {
    const bool sends = !exchange.sent[member].empty();
    if (sends && member > rank()) send({exchange.sent_to(member)}, member).wait();
    if (!exchange.received[member].empty() && member != rank())
      receive({exchange.received_from(member)}, member).wait();
    if (sends && member < rank()) send({exchange.sent_to(member)}, member).wait();
  }
  return {};
}

Pending Group::confer(std::string& text, const Decide& decide, int root) {
  return Pending([this, &text, &decide, root] {
    if (rank() != root) {
      send_text(*this, text, root);
      text = receive_text(*this, root);
      return;
    }
    std::vector<std::string> texts(size());
    for (int member = 0; member < size(); ++member) texts[member] = member == root ? text : receive_text(*this, member);
    text = decide(texts);
    for (int member = 0; member < size(); ++member) {
      if (member != root) send_text(*this, text, member);
    }
  });
}

std::unique_ptr<Group> make_lone_group() { return std::make_unique<LoneGroup>(); }

}  // namespace keel
