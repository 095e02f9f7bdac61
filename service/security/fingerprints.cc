#include "service/security/fingerprints.h"

#include <openssl/evp.h>

#include <utility>

#include "absl/strings/escaping.h"

namespace weft::security {
namespace {

// Guessing a secret from its fingerprint is slow, and one guess in 65,536 fits though it is wrong.
constexpr int kIterations = 20'000;
constexpr int kBytes = 2;

std::string Fingerprint(const std::string& fabric, const std::string& secret) {
  const std::string salt = "weft fingerprint " + fabric;
  std::string bytes(kBytes, '\0');
  PKCS5_PBKDF2_HMAC(secret.data(), static_cast<int>(secret.size()),
                    reinterpret_cast<const unsigned char*>(salt.data()),
                    static_cast<int>(salt.size()), kIterations, EVP_sha256(), kBytes,
                    reinterpret_cast<unsigned char*>(bytes.data()));
  return absl::BytesToHexString(bytes);
}

}  // namespace

Fingerprints::ByFabric Fingerprints::Of(const ByFabric& secrets) {
  const std::lock_guard lock(mutex_);
  const auto before = std::exchange(known_, {});
  ByFabric fingerprints;
  for (const auto& [fabric, secret] : secrets) {
    const auto found = before.find({fabric, secret});
    fingerprints[fabric] = known_[{fabric, secret}] =
        found != before.end() ? found->second : Fingerprint(fabric, secret);
  }
  return fingerprints;
}

}  // namespace weft::security
