#include "comm/group.h"

#include <stdexcept>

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

}  // namespace

std::unique_ptr<Group> make_lone_group() { return std::make_unique<LoneGroup>(); }

}  // namespace keel
