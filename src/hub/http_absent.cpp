#include "hub/http.h"

namespace keel {

std::unique_ptr<Http> make_http() { return nullptr; }

}  // namespace keel
