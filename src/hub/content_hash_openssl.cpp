#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/error.h"
#include "hub/content_hash.h"

namespace keel {

std::string content_hash(const File& file, HashKind kind) {
  constexpr std::int64_t chunk_bytes = 1 << 20;
  const auto check = [&](bool is_done) {
    if (!is_done) throw failure("OpenSSL cannot hash {}. Check its configuration.", file.path().string());
  };
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  check(state && EVP_DigestInit(state.get(), kind == HashKind::sha256 ? EVP_sha256() : EVP_sha1()) == 1);
  const std::int64_t size = file.size();
  std::string chunk = kind == HashKind::git_blob ? fmt::format("blob {}", size) + '\0' : "";
  check(EVP_DigestUpdate(state.get(), chunk.data(), chunk.size()) == 1);
  for (std::int64_t at = 0; at < size; at += chunk_bytes) {
    chunk.resize(std::min(chunk_bytes, size - at));
    file.read_at(at, chunk.data(), std::ssize(chunk));
    check(EVP_DigestUpdate(state.get(), chunk.data(), chunk.size()) == 1);
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned int length = 0;
  check(EVP_DigestFinal(state.get(), digest.data(), &length) == 1);
  return fmt::format("{:02x}", fmt::join(digest.begin(), digest.begin() + length, ""));
}

}  // namespace keel
