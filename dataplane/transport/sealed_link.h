// One connection's view of a link, on which every datagram is encrypted and authenticated.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "dataplane/link/link.h"
#include "dataplane/transport/dispatch.h"
#include "dataplane/transport/packet_cipher.h"

namespace weft {

// What the sealed links of one thread share, so that an idle one holds only its keys.
struct SealWorkspace {
  // Two full bursts, which are still in the cache when the kernel copies them.
  static constexpr size_t kSendBytes = 2 * kMaxBurstBytes;
  // No UDP datagram is larger, and no burst that the kernel joins.
  static constexpr size_t kReceiveBytes = 64 * kKiB;

  alignas(kCacheLine) std::byte sending[kSendBytes];
  alignas(kCacheLine) std::byte opened[kReceiveBytes];
};

// Send() seals. What the inner link receives is for many connections, so the owner sorts it and
// passes each run through Open(). The Connection then drops replays, as it does any duplicate.
//
// Two of these must never be made from the same `local` party: they would share keys and nonces.
class SealedLink final : public Link {
 public:
  // A key seals 2^23 packet numbers, an epoch, which is far within what AES-GCM bears.
  static constexpr int kEpochShift = 23;
  // Trials are numbered apart from the connection's packets, so they have a key of their own.
  static constexpr uint64_t kTrialEpoch = ~uint64_t{0};

  // `inner`, `workspace` and `counters` must outlive it.
  SealedLink(Link& inner, SealWorkspace& workspace, ConnectionCounters& counters,
             std::string_view fabric_secret, const SealParty& local, const SealParty& remote);

  // The packets of `run` that the peer sealed, as it gave them to Send(). Perhaps none. They last
  // until the next Open() in this workspace.
  PacketRun Open(const PacketRun& run);

  // Packet numbers must rise. Trials have none, and get theirs here. A burst must leave room for
  // kSealSize after each datagram.
  void Send(const LinkAddress& to, std::span<OutgoingBurst> bursts) override;
  std::span<const IncomingBurst> Receive() override { return inner_.Receive(); }
  bool PrepareToSleep() override { return inner_.PrepareToSleep(); }
  int wait_descriptor() const override { return inner_.wait_descriptor(); }
  size_t MaxDatagramSize(const LinkAddress& to) const override {
    return inner_.MaxDatagramSize(to) - kSealSize;
  }
  size_t receive_capacity() const override { return inner_.receive_capacity(); }
  size_t flows() const override { return inner_.flows(); }
  void RenewFlows() override { inner_.RenewFlows(); }
  const LinkCounters& counters() const override { return inner_.counters(); }

 private:
  enum class Arrival : uint8_t { kGenuine, kForged, kReplayed };

  // The epoch of the newest genuine packet, the one before it and the two after it.
  static constexpr size_t kOpenEpochs = 4;

  // Returns how many from the front of `bursts` have their outcome.
  size_t SendSome(const LinkAddress& to, std::span<OutgoingBurst> bursts);
  // Returns the end of the sealed datagram at `out`.
  std::byte* Seal(ConstBytes packet, std::byte* out);
  Arrival OpenOne(ConstBytes datagram, std::byte* out);

  Link& inner_;
  SealWorkspace& workspace_;
  ConnectionCounters& counters_;
  const TrafficSecret outbound_;
  const TrafficSecret inbound_;

  // Each key is derived when it is first needed.
  std::optional<PacketCipher> sealer_;
  std::array<std::optional<PacketCipher>, kOpenEpochs> openers_;
  uint64_t next_number_ = 0;
  uint64_t newest_epoch_ = 0;

  std::optional<PacketCipher> trial_sealer_;
  std::optional<PacketCipher> trial_opener_;
  uint64_t trials_sent_ = 0;
  uint64_t next_trial_arrival_ = 0;
};

}  // namespace weft
