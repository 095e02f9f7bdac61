#include "dataplane/gateway/relay/outbox_deliveries.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"
#include "dataplane/gateway/relay/saved_records.h"

namespace weft::gateway {
namespace {

using std::chrono::milliseconds;

// The records of a fabric's ended endpoints are copied until they take this much. Later ones stay
// in their programs' memory, which then remains mapped.
constexpr size_t kMaxCopiedBytes = 64 * kMiB;
// Such a mapping counts as this much at least, and a delivery's own state as that.
constexpr size_t kMappingCharge = 2 * kMiB;
constexpr size_t kDeliveryCharge = 512;
// A fabric that is charged this much gets no new endpoints.
constexpr size_t kMaxChargedBytes = 256 * kMiB;
// The end of an endpoint that this many others have followed is reported as a possible loss.
constexpr size_t kMaxVouched = 16384;

// A library that is polling repairs a loss by itself within this time.
constexpr Duration kHeadStart = milliseconds(50);
// Running the timers visits every delivery, so they run no more often than this.
constexpr Duration kTimerStep = milliseconds(10);
// A question that gets no answer is repeated with its records, in case the peer has forgotten it.
constexpr Duration kFirstPause = milliseconds(500);
constexpr Duration kLongestPause = milliseconds(8000);

RouteAddress RouteOf(const Uplink& uplink, const OutboxChannel& channel) {
  return RouteAddress::Between(uplink.id(), channel.gateway, channel.peer);
}

// Copies every channel's records, and lets the library know that they are in the gateway's care.
template <typename Keep>
void TakeOutbox(const Uplink& uplink, Keep keep) {
  const OutboxLayout outbox = uplink.layout().outbox();
  outbox.state().taken.store(OutboxState::kCopying);
  const uint64_t appended = outbox.state().appended.load();
  size_t effort = 0;
  bool all = true;
  for (const OutboxChannel& channel : ListChannels(outbox)) {
    // A library that is still polling may free records under the copy.
    std::optional<UnacknowledgedRecords> records = CopyUnacknowledged(outbox, channel, effort);
    if (!records) records = CopyUnacknowledged(outbox, channel, effort);
    all &= records.has_value();
    if (records) keep(channel, *std::move(records));
    // Only forged chains, which share their blocks, come to so much.
    if (effort > 2 * OutboxLayout::kBytes) return;
  }
  if (all) outbox.state().taken.store(appended);
}

}  // namespace

Status OutboxDeliveries::CheckRoomForEndpoint(FabricId fabric) const {
  const auto charged = charged_.find(fabric);
  if (charged == charged_.end() || charged->second < kMaxChargedBytes) return {};
  return {ErrorCode::kResourceExhausted,
          Concat("programs of this fabric have ended and left messages that take ",
                 charged->second / kMiB, " MiB of the gateway's memory, where the limit is ",
                 kMaxChargedBytes / kMiB, " MiB: their receivers must poll, or end")};
}

OutboxDeliveries::Delivery& OutboxDeliveries::Add(const Key& key, PeerGateway& peer,
                                                  const std::string& domain) {
  const auto [at, added] = deliveries_.try_emplace(
      key, room_, peer, domain, shares_.OfDomain(peer.fabric().id, domain),
      [this, key](Instant now, uint64_t most) { return Serve(now, key, most); });
  if (added) peer.Hold();
  return at->second;
}

OutboxDeliveries::Delivery& OutboxDeliveries::AddLive(const Uplink& uplink, PeerGateway& peer,
                                                      EndpointId receiver) {
  Delivery& delivery = Add({uplink.id(), peer.address(), receiver}, peer, uplink.domain());
  delivery.uplink = uplink.mapping();
  delivery.asked_until.reset();
  return delivery;
}

OutboxDeliveries::Deliveries::iterator OutboxDeliveries::Find(EndpointId source,
                                                              const PeerGateway& peer,
                                                              EndpointId receiver) {
  const auto at = deliveries_.find({source, peer.address(), receiver});
  // The same gateway is another peer in each fabric.
  return at != deliveries_.end() && &at->second.peer == &peer ? at : deliveries_.end();
}

void OutboxDeliveries::Charge(Delivery& delivery, size_t bytes) {
  delivery.charge += bytes;
  charged_[delivery.peer.fabric().id] += bytes;
}

OutboxDeliveries::Deliveries::iterator OutboxDeliveries::Erase(Deliveries::iterator at) {
  Delivery& delivery = at->second;
  // This may be the last hold on the mapping, and unmapping is too slow for the poller's thread.
  if (delivery.ended && delivery.uplink != nullptr) {
    events_.Post([mapping = std::move(delivery.uplink)] {});
  }
  const FabricId fabric = delivery.peer.fabric().id;
  if ((charged_[fabric] -= delivery.charge) == 0) charged_.erase(fabric);
  delivery.peer.Release();
  return deliveries_.erase(at);
}

void OutboxDeliveries::EraseAllOf(EndpointId source) {
  auto at = deliveries_.lower_bound({source, {}, 0});
  while (at != deliveries_.end() && std::get<0>(at->first) == source) at = Erase(at);
}

OutboxDeliveries::Deliveries::iterator OutboxDeliveries::Finish(Deliveries::iterator at) {
  const auto& [source, gateway, receiver] = at->first;
  if (at->second.ended) at->second.peer.SendSurely(AsBytes(Gone(source, receiver)));
  return Erase(at);
}

void OutboxDeliveries::Vouch(EndpointId source) {
  if (!vouched_.insert(source).second) return;
  vouched_order_.push_back(source);
  if (vouched_order_.size() <= kMaxVouched) return;
  vouched_.erase(vouched_order_.front());
  vouched_order_.pop_front();
}

void OutboxDeliveries::OnResumed(Instant now, const Uplink& uplink) {
  // The outbox is newer than what the last gateway saved of it.
  EraseAllOf(uplink.id());
  uplink.layout().outbox().state().taken.store(0);
  for (const OutboxChannel& channel : ListChannels(uplink.layout().outbox())) {
    const Result<PeerGateway*> peer = peers_.FindOrAdd(uplink.fabric(), RouteOf(uplink, channel));
    if (peer.ok()) StartAt(AddLive(uplink, **peer, channel.peer), now + kHeadStart);
  }
}

void OutboxDeliveries::OnRouteUp(Instant now, const Uplink& uplink, PeerGateway& peer) {
  for (const OutboxChannel& channel : ListChannels(uplink.layout().outbox())) {
    if (RouteOf(uplink, channel) != peer.route()) continue;
    StartAt(AddLive(uplink, peer, channel.peer), now + kHeadStart);
  }
}

void OutboxDeliveries::Resend(const Uplink* uplink, PeerGateway& peer, EndpointId source,
                              EndpointId receiver) {
  const auto at = Find(source, peer, receiver);
  Delivery* delivery = at != deliveries_.end() ? &at->second : nullptr;
  if (delivery == nullptr) {
    if (uplink == nullptr || !FindChannel(uplink->layout().outbox(), peer.address(), receiver)) {
      return;
    }
    delivery = &AddLive(*uplink, peer, receiver);
  }
  delivery->wanted = true;
  if (uplink != nullptr) delivery->asked_until.reset();
  delivery->entry.Join();
}

void OutboxDeliveries::Inherit(const Uplink& uplink) {
  EraseAllOf(uplink.id());
  if (uplink.broken()) return;
  Vouch(uplink.id());
  TakeOutbox(uplink, [&](const OutboxChannel& channel, UnacknowledgedRecords records) {
    const Result<PeerGateway*> peer = peers_.FindOrAdd(uplink.fabric(), RouteOf(uplink, channel));
    if (!peer.ok()) return;
    Delivery& delivery = Add({uplink.id(), channel.gateway, channel.peer}, **peer, uplink.domain());
    delivery.ended = true;
    if (charged_[uplink.fabric()] < kMaxCopiedBytes) {
      Charge(delivery, kDeliveryCharge + records.bytes.size());
      delivery.records = std::move(records);
    } else {
      Charge(delivery, std::max(kMappingCharge, records.bytes.size()));
      delivery.uplink = uplink.mapping();
    }
    delivery.entry.Join();
  });
}

void OutboxDeliveries::OnNeverResumed(EndpointId source) {
  auto at = deliveries_.lower_bound({source, {}, 0});
  for (; at != deliveries_.end() && std::get<0>(at->first) == source; ++at) at->second.ended = true;
}

bool OutboxDeliveries::Owes(EndpointId source, const PeerGateway& peer, EndpointId receiver) const {
  const auto end =
      deliveries_.upper_bound({source, peer.address(), receiver != 0 ? receiver : UINT64_MAX});
  return std::any_of(deliveries_.lower_bound({source, peer.address(), receiver}), end,
                     [&](const auto& entry) { return &entry.second.peer == &peer; });
}

GoneMessage OutboxDeliveries::Gone(EndpointId source, EndpointId receiver) const {
  return {.flags = vouched_.contains(source) ? uint8_t{0} : kMayHaveLostRecords,
          .source = source,
          .destination = receiver};
}

void OutboxDeliveries::OnRecordForEnded(const PeerGateway& peer, const RecordMessage& message) {
  // A record from an outbox has the acknowledgement that it was first sent with, which may be
  // stale.
  if (message.type == MessageType::kData && (message.flags & kResent) != 0) return;
  const auto at = Find(message.destination, peer, message.source);
  if (at != deliveries_.end()) at->second.acknowledged = message.acknowledged;
}

void OutboxDeliveries::OnFlushForEnded(const PeerGateway& peer, const FlushMessage& message) {
  // Two ended endpoints would each wait for the other to take its records.
  if ((message.flags & FlushMessage::kSourceHasEnded) == 0) return;
  const auto at = Find(message.destination, peer, message.source);
  if (at != deliveries_.end()) Erase(at);
}

void OutboxDeliveries::OnFlushed(const PeerGateway& peer, const FlushedMessage& message) {
  const auto at = Find(message.destination, peer, message.source);
  if (at != deliveries_.end() && at->second.asked_until == message.end) Finish(at);
}

void OutboxDeliveries::OnGone(const PeerGateway& peer, const GoneMessage& message) {
  for (auto at = deliveries_.lower_bound({message.destination, {}, 0}); at != deliveries_.end();) {
    const auto& [source, gateway, receiver] = at->first;
    if (message.destination != 0 && source != message.destination) return;
    at = &at->second.peer == &peer && receiver == message.source ? Finish(at) : std::next(at);
  }
}

void OutboxDeliveries::OnRouteUp(Instant now, const PeerGateway& peer) {
  for (auto& [key, delivery] : deliveries_) {
    if (&delivery.peer != &peer) continue;
    delivery.pause = {};
    delivery.wanted |= std::exchange(delivery.round, std::nullopt).has_value();
    StartAt(delivery, delivery.ended ? now : now + kHeadStart);
  }
}

void OutboxDeliveries::OnRouteFailed(const PeerGateway& peer, const Status& cause) {
  size_t lost = 0;
  for (auto at = deliveries_.begin(); at != deliveries_.end();) {
    if (&at->second.peer != &peer) {
      ++at;
      continue;
    }
    // A live endpoint keeps its records, and asks for the route again.
    lost += at->second.ended ? 1 : 0;
    vouched_.erase(std::get<0>(at->first));
    at = Erase(at);
  }
  if (lost == 0) return;
  events_.Warn(peer.fabric().name,
               Concat("the last messages of programs that have ended may be lost, on ", lost,
                      " channels: ", cause.message()));
}

bool OutboxDeliveries::busy() const {
  return std::ranges::any_of(
      deliveries_, [](const auto& entry) { return entry.second.ended && entry.second.peer.up(); });
}

void OutboxDeliveries::StartAt(Delivery& delivery, Instant due) {
  delivery.due = due;
  due_ = std::min(due_, delivery.due);
}

void OutboxDeliveries::RunTimers(Instant now) {
  due_ = kNever;
  for (auto& [key, delivery] : deliveries_) {
    if (delivery.due > now) {
      due_ = std::min(due_, std::max(delivery.due, now + kTimerStep));
      continue;
    }
    delivery.due = kNever;
    delivery.wanted |= delivery.pause != Duration();
    delivery.entry.Join();
  }
}

uint64_t OutboxDeliveries::Serve(Instant now, const Key& key, uint64_t most) {
  const auto at = deliveries_.find(key);
  Delivery& delivery = at->second;
  if (delivery.uplink == nullptr) return Send(now, key, delivery, delivery.records, most);
  const OutboxLayout outbox = UplinkLayout(*delivery.uplink).outbox();
  if (const auto channel = FindChannel(outbox, std::get<1>(key), std::get<2>(key))) {
    return Send(now, key, delivery, OutboxReader(outbox, *channel, buffer_), most);
  }
  Finish(at);
  return 0;
}

template <typename Records>
uint64_t OutboxDeliveries::Send(Instant now, const Key& key, Delivery& delivery,
                                const Records& records, uint64_t most) {
  const OutboxPlace front = records.front();
  const uint32_t back = records.back().sequence;
  uint32_t begin = delivery.acknowledged.value_or(front.sequence);
  if (begin - front.sequence > back - front.sequence) begin = front.sequence;
  if (std::exchange(delivery.wanted, false)) delivery.round = {front, back};
  if (!delivery.round) {
    Ask(now, key, delivery, begin, back);
    return 0;
  }

  delivery.due = kNever;
  auto& [next, end] = *delivery.round;
  if (SequenceBefore(next.sequence, front.sequence)) next = front;
  uint64_t bytes = 0;
  while (SequenceBefore(next.sequence, end) && bytes < most && delivery.peer.has_room()) {
    const uint32_t sequence = next.sequence;
    const std::optional<UnacknowledgedRecord> record = records.Read(next);
    if (!record) {
      // The library has just freed it, or has written nonsense.
      StartAt(delivery, now + kHeadStart);
      return bytes;
    }
    const RecordMessage message{.type = MessageType::kData,
                                .kind = record->head.kind,
                                .flags = kResent,
                                .source = std::get<0>(key),
                                .destination = std::get<2>(key),
                                .sequence = sequence,
                                .acknowledged = record->head.acknowledged};
    bytes += sizeof message + record->bytes.size();
    if (SequenceBefore(sequence, begin)) continue;
    delivery.peer.Send(message.source, AsBytes(message), record->bytes);
    delivery.entry.domain()->Count(Direction::kSent, sizeof message + record->bytes.size());
  }
  if (SequenceBefore(next.sequence, end)) {
    delivery.entry.Join();
  } else {
    Ask(now, key, delivery, SequenceBefore(begin, end) ? begin : end, end);
    delivery.round.reset();
  }
  return bytes;
}

void OutboxDeliveries::Ask(Instant now, const Key& key, Delivery& delivery, uint32_t begin,
                           uint32_t end) {
  delivery.asked_until = end;
  delivery.peer.SendSurely(
      AsBytes(FlushMessage{.flags = delivery.ended ? FlushMessage::kSourceHasEnded : uint8_t{0},
                           .source = std::get<0>(key),
                           .destination = std::get<2>(key),
                           .end = end,
                           .begin = begin}));
  delivery.pause = std::clamp(2 * delivery.pause, kFirstPause, kLongestPause);
  StartAt(delivery, now + delivery.pause);
}

std::string OutboxDeliveries::Save() const {
  std::vector<SavedRecords> saved;
  for (const auto& [key, delivery] : deliveries_) {
    const auto& [source, gateway, receiver] = key;
    std::optional<UnacknowledgedRecords> records = delivery.records;
    if (delivery.uplink != nullptr) {
      const OutboxLayout outbox = UplinkLayout(*delivery.uplink).outbox();
      const auto channel = FindChannel(outbox, gateway, receiver);
      size_t effort = 0;
      records =
          delivery.ended && channel ? CopyUnacknowledged(outbox, *channel, effort) : std::nullopt;
    }
    if (!records) continue;
    saved.push_back({delivery.peer.fabric().id, delivery.domain, source, gateway, receiver,
                     vouched_.contains(source), *std::move(records)});
  }
  // These programs may end before the next gateway has their memory.
  for (const auto& entry : uplinks_.all()) {
    const Uplink& uplink = *entry.second;
    if (uplink.broken()) continue;
    TakeOutbox(uplink, [&](const OutboxChannel& channel, UnacknowledgedRecords records) {
      saved.push_back({uplink.fabric(), uplink.domain(), uplink.id(), channel.gateway, channel.peer,
                       false, std::move(records)});
    });
  }
  return EncodeSavedRecords(saved);
}

Status OutboxDeliveries::Restore(std::string_view saved) {
  WEFT_ASSIGN_OR_RETURN(std::vector<SavedRecords> channels, DecodeSavedRecords(saved));
  for (SavedRecords& each : channels) {
    if (!peers_.place().Serves(ShardOf(each.source))) continue;
    const Result<PeerGateway*> peer = peers_.FindOrAdd(
        each.fabric, RouteAddress::Between(each.source, each.gateway, each.receiver));
    if (!peer.ok()) continue;
    Delivery& delivery = Add({each.source, each.gateway, each.receiver}, **peer, each.domain);
    delivery.ended = !uplinks_.IsReserved(each.fabric, each.source);
    if (each.whole) Vouch(each.source);
    Charge(delivery, kDeliveryCharge + each.records.bytes.size());
    delivery.records = std::move(each.records);
    delivery.entry.Join();
  }
  return {};
}

}  // namespace weft::gateway
