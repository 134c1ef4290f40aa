#include "hub/content_hash.h"
#include "hub/http.h"

namespace keel {

std::unique_ptr<Http> make_http() { return nullptr; }

std::string content_hash(const File& file, HashKind /*kind*/) {
  throw failure("cannot check {}, as this keel was built without downloads.", file.path().string());
}

}  // namespace keel
