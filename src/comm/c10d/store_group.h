#pragma once

#include <c10/util/intrusive_ptr.h>

#include <memory>

#include "comm/group.h"

namespace c10d {
class Store;
}

namespace keel {

/// All-gathers and all-reduces of small host tensors through a key-value store, which is this group's alone. Zeros do
/// not travel, so a call in which no rank has news takes four small requests of each.
std::unique_ptr<Group> make_store_group(c10::intrusive_ptr<c10d::Store> store, int rank, int size);

}  // namespace keel
