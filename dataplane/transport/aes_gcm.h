// AES-128-GCM under one key, from the faster library that this build and processor have.
#pragma once

#include <array>
#include <memory>
#include <span>

#include "dataplane/base/bytes.h"

namespace weft {

// Bytes as the C libraries take them.
inline unsigned char* Unsigned(std::byte* bytes) { return reinterpret_cast<unsigned char*>(bytes); }
inline const unsigned char* Unsigned(const std::byte* bytes) {
  return reinterpret_cast<const unsigned char*>(bytes);
}

class AesGcm {
 public:
  static constexpr size_t kKeySize = 16;
  static constexpr size_t kTagSize = 16;
  using Key = std::span<const std::byte, kKeySize>;
  using Nonce = std::array<std::byte, 12>;

  AesGcm() = default;
  AesGcm(const AesGcm&) = delete;
  AesGcm& operator=(const AesGcm&) = delete;
  virtual ~AesGcm() = default;

  // Encrypts `text` into `sealed`, and writes kTagSize bytes to `tag`.
  virtual void Seal(const Nonce& nonce, ConstBytes associated, ConstBytes text, std::byte* sealed,
                    std::byte* tag) = 0;
  // Decrypts `sealed` into `text`, which is to be discarded if this returns false.
  [[nodiscard]] virtual bool Open(const Nonce& nonce, ConstBytes associated, ConstBytes sealed,
                                  const std::byte* tag, std::byte* text) = 0;
};

// OpenSSL's cipher works on every processor.
std::unique_ptr<AesGcm> NewOpenSslAesGcm(AesGcm::Key key);

// From intel-ipsec-mb, which is several times as fast on a packet as OpenSSL 3.0: it has less to
// do for each call, and uses VAES. Null without that library, or on a processor without AES-NI.
std::unique_ptr<AesGcm> NewIpsecMbAesGcm(AesGcm::Key key);

}  // namespace weft
