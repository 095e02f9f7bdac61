#include "dataplane/transport/sealed_link.h"

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/transport/wire.h"

namespace weft {
namespace {

// This bounds one call to the inner link.
constexpr size_t kMaxBursts = 16;

PacketCipher& KeyFor(uint64_t epoch, const TrafficSecret& secret,
                     std::optional<PacketCipher>& slot) {
  if (!slot.has_value() || slot->epoch() != epoch) [[unlikely]] {
    return slot.emplace(secret, epoch);
  }
  return *slot;
}

}  // namespace

SealedLink::SealedLink(Link& inner, SealWorkspace& workspace, ConnectionCounters& counters,
                       std::string_view fabric_secret, const SealParty& local,
                       const SealParty& remote)
    : inner_(inner),
      workspace_(workspace),
      counters_(counters),
      outbound_(fabric_secret, local, remote),
      inbound_(fabric_secret, remote, local) {}

void SealedLink::Send(const LinkAddress& to, std::span<OutgoingBurst> bursts) {
  while (!bursts.empty()) {
    const size_t settled = SendSome(to, bursts);
    const bool blocked = bursts[settled - 1].outcome == SendOutcome::kBlocked;
    bursts = bursts.subspan(settled);
    if (blocked) {
      for (OutgoingBurst& burst : bursts) burst.outcome = SendOutcome::kBlocked;
      return;
    }
  }
}

size_t SealedLink::SendSome(const LinkAddress& to, std::span<OutgoingBurst> bursts) {
  OutgoingBurst sealed[kMaxBursts];
  MutableBytes room = workspace_.sending;
  size_t count = 0;
  for (const OutgoingBurst& burst : bursts.first(std::min(bursts.size(), kMaxBursts))) {
    const size_t datagrams = burst.datagrams();
    const size_t size = burst.bytes.size() + datagrams * kSealSize;
    WEFT_CHECK(size <= kMaxBurstBytes && datagrams <= kMaxBurstDatagrams);
    if (size > room.size()) break;
    std::byte* out = room.data();
    for (size_t i = 0; i < datagrams; ++i) out = Seal(burst.datagram(i), out);
    sealed[count++] = {room.first(size), static_cast<uint32_t>(burst.datagram_size + kSealSize)};
    room = room.subspan(size);
  }
  inner_.Send(to, {sealed, count});
  for (size_t i = 0; i < count; ++i) bursts[i].outcome = sealed[i].outcome;
  return count;
}

std::byte* SealedLink::Seal(ConstBytes packet, std::byte* out) {
  const MutableBytes datagram(out, packet.size() + kSealSize);
  wire::PacketHeader header{};
  WEFT_CHECK(wire::Get(packet, header));
  const bool is_trial = header.kind() == wire::PacketKind::kTrial;
  const uint64_t number = is_trial ? trials_sent_++ : header.number();
  if (!is_trial) {
    WEFT_CHECK(number >= next_number_);  // A nonce used twice would give the key away.
    next_number_ = number + 1;
  }
  wire::Put(datagram.data(),
            wire::PacketHeader::Make(header.version(), header.kind(),
                                     header.flags() | wire::kSealed, number, header.connection_id));
  KeyFor(is_trial ? kTrialEpoch : number >> kEpochShift, outbound_,
         is_trial ? trial_sealer_ : sealer_)
      .Seal(datagram, packet.data());
  return out + datagram.size();
}

PacketRun SealedLink::Open(const PacketRun& run) {
  PacketRun opened = run;
  opened.bytes = {};
  opened.is_reset = false;  // A reset comes without keys, and so proves nothing.
  if (run.datagram_size == 0 || run.bytes.size() > sizeof workspace_.opened) return opened;
  size_t used = 0;
  for (ConstBytes rest = run.bytes; !rest.empty();) {
    const ConstBytes datagram = rest.first(std::min<size_t>(run.datagram_size, rest.size()));
    rest = rest.subspan(datagram.size());
    switch (OpenOne(datagram, workspace_.opened + used)) {
      case Arrival::kGenuine:
        used += datagram.size() - kSealSize;
        break;
      case Arrival::kForged:
        counters_.forged_packets.Add();
        break;
      case Arrival::kReplayed:
        counters_.duplicate_packets.Add();
    }
  }
  if (used == 0) return opened;
  opened.bytes = {workspace_.opened, used};
  opened.datagram_size = run.datagram_size - kSealSize;
  return opened;
}

SealedLink::Arrival SealedLink::OpenOne(ConstBytes datagram, std::byte* out) {
  wire::PacketHeader header{};
  ConstBytes rest = datagram;
  if (!wire::Get(rest, header) || rest.size() < kSealSize ||
      (header.flags() & wire::kSealed) == 0) {
    return Arrival::kForged;
  }
  const uint64_t number = header.number();
  std::byte* const body = wire::Put(
      out, wire::PacketHeader::Make(header.version(), header.kind(),
                                    header.flags() & ~wire::kSealed, number, header.connection_id));

  if (header.kind() == wire::PacketKind::kTrial) [[unlikely]] {
    if (!KeyFor(kTrialEpoch, inbound_, trial_opener_).Open(datagram, body)) return Arrival::kForged;
    // A trial that was only overtaken is not missed: a later trial says as much or more.
    if (number < next_trial_arrival_) return Arrival::kReplayed;
    next_trial_arrival_ = number + 1;
    return Arrival::kGenuine;
  }

  // Only genuine packets move this window, so forgeries can neither evict a key nor make us derive
  // one after another.
  const uint64_t epoch = number >> kEpochShift;
  if (epoch + 1 < newest_epoch_) return Arrival::kReplayed;
  if (epoch > newest_epoch_ + kOpenEpochs - 2 ||
      !KeyFor(epoch, inbound_, openers_[epoch % kOpenEpochs]).Open(datagram, body)) {
    return Arrival::kForged;
  }
  newest_epoch_ = std::max(newest_epoch_, epoch);
  return Arrival::kGenuine;
}

}  // namespace weft
