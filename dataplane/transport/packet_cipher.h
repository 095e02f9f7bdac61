// The keys of a sealed connection, and AES-GCM under them. docs/wire-protocol.md has the recipe.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>

#include "dataplane/base/bytes.h"
#include "dataplane/transport/aes_gcm.h"
#include "dataplane/transport/connection_types.h"

namespace weft {

inline constexpr size_t kSealSize = AesGcm::kTagSize;

// What one end brought to a handshake.
struct SealParty {
  ConnectionId id = 0;
  SealOffer offer;
};

// An offer with a fresh seed.
SealOffer NewSealOffer(bool wanted);

// All keys of one direction of one connection come from this.
class TrafficSecret {
 public:
  TrafficSecret(std::string_view fabric_secret, const SealParty& sender, const SealParty& receiver);
  TrafficSecret(const TrafficSecret&) = delete;
  TrafficSecret& operator=(const TrafficSecret&) = delete;
  ~TrafficSecret();

 private:
  friend class PacketCipher;

  std::array<std::byte, 32> bytes_;
};

// One key. A packet's header stays readable, and its number makes the nonce.
class PacketCipher {
 public:
  PacketCipher(const TrafficSecret& secret, uint64_t epoch);

  uint64_t epoch() const { return epoch_; }

  // `datagram` is a header, and then room for `body` and kSealSize bytes more, which this fills.
  // The caller must never seal two packets of one number.
  void Seal(MutableBytes datagram, const std::byte* body);
  // Writes the body of such a datagram to `body`, which is to be discarded if this returns false.
  [[nodiscard]] bool Open(ConstBytes datagram, std::byte* body);

 private:
  // Also checks that `datagram` has room for a header and a tag.
  AesGcm::Nonce NonceOf(ConstBytes datagram) const;

  uint64_t epoch_;
  AesGcm::Nonce nonce_mask_;
  std::unique_ptr<AesGcm> cipher_;
};

}  // namespace weft
