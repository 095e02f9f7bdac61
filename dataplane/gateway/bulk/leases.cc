#include "dataplane/gateway/bulk/leases.h"

#include <algorithm>
#include <array>
#include <optional>

namespace weft::gateway {
namespace {

// After this, a recalled lease loses its pin, and the other readers of that pin ask again.
constexpr Duration kRecallPatience = std::chrono::milliseconds(100);

void AnswerLease(PeerGateway& peer, uint64_t lease, ErrorCode error, ConstBytes range = {}) {
  peer.SendSurely(AsBytes(LeaseAnswerMessage{.error = error, .lease = lease}), range);
}

// Whoever holds a lease can read all of its pin. So a pin covers no more than the loan or the
// grant, and does not stay long, unless the peer has the region's own key or could get it.
Pins::Wanted PinForLease(const CheckedRange& source, const LeaseRequest& request) {
  const bool open_to_peer = request.source.name[0] == kRegionSource ||
                            (source.region != nullptr && source.region->config.peers_may_read);
  return {.object = *source.object,
          .bounds = open_to_peer || source.opened.empty() ? source.object->bytes() : source.opened,
          .at = source.data + request.offset,
          .use = open_to_peer ? Pins::Use::kLastingSource : Pins::Use::kBriefSource};
}

}  // namespace

void Leases::OnLeaseWanted(Instant now, PeerGateway& peer, const LeaseWantedMessage& message,
                           ConstBytes body) {
  const auto refuse = [&](ErrorCode error) { AnswerLease(peer, message.lease, error); };
  const Key key{peer.route_id(), message.lease};
  LeaseRequest request;
  if (!Take(body, request) || request.length == 0 || request.length > kMaxLeaseBytes ||
      !RangeFits(request.offset, request.length, request.source.length) || leases_.contains(key)) {
    return refuse(ErrorCode::kProtocolError);
  }
  const CheckedRange source = sources_.Resolve(peer, request.source);
  if (!source.ok()) return refuse(source.error);
  // That word lies in the gateway's own memory, which no device may be given.
  if (source.is_generation()) return refuse(ErrorCode::kOutOfRange);
  const auto count = counts_.find(key.first);
  if (peer.reads() == nullptr || (count != counts_.end() && count->second >= kMaxLeases)) {
    return refuse(kUseSends);
  }
  const Pins::Handle pin =
      pins_.Acquire(now, peer.fabric(), peer.rdma_fabric(), PinForLease(source, request));
  if (pin == nullptr) return refuse(kUseSends);

  const Uplink* owner = sources_.OwnerOf(peer, request.source);
  leases_[key] = {.peer = &peer,
                  .request = request,
                  .data = source.data,
                  .endpoint = owner == nullptr ? 0 : owner->id(),
                  .pin = pin};
  ++counts_[key.first];
  if (pin->settled) return Issue(key);
  pin->on_settled.emplace_back([this, key] { Issue(key); });
}

void Leases::Issue(const Key& key) {
  const auto found = leases_.find(key);
  if (found == leases_.end() || found->second.issued || !found->second.pin->settled) return;
  Lease& lease = found->second;
  const Pins::Pin& pin = *lease.pin;
  const ErrorCode error = Check(lease);
  std::optional<ReadableRange> range;
  if (error == ErrorCode::kOk && pin.registration != nullptr) {
    const std::byte* first = lease.data + lease.request.offset;
    range = pin.registration->Describe(first - pin.memory.data(),
                                       std::min(lease.request.length, pin.BytesFrom(first)));
  }
  if (!range.has_value()) {
    AnswerLease(*lease.peer, key.second, error == ErrorCode::kOk ? kUseSends : error);
    return End(key);
  }
  lease.issued = true;
  lease.request.length = range->length;
  std::array<std::byte, ReadableRange::kMaxEncodedSize> encoded;
  AnswerLease(*lease.peer, key.second, error, range->Encode(encoded));
}

ErrorCode Leases::Check(const Lease& lease) {
  const CheckedRange source = sources_.Resolve(*lease.peer, lease.request.source);
  if (!source.ok()) return source.error;
  return source.data == lease.data && !lease.pin->revoked ? ErrorCode::kOk : ErrorCode::kTryAgain;
}

void Leases::OnLeaseReturned(PeerGateway& peer, const LeaseReturnedMessage& message) {
  const Key key{peer.route_id(), message.lease};
  const auto found = leases_.find(key);
  if (message.error == ErrorCode::kOk) {
    const bool is_out = found != leases_.end() && found->second.issued;
    const ErrorCode error = is_out ? Check(found->second) : ErrorCode::kTryAgain;
    if (error == ErrorCode::kOk) {
      sources_.CountSent(peer, found->second.request.source, found->second.request.length);
    }
    peer.SendSurely(AsBytes(LeaseSettledMessage{.error = error, .lease = message.lease}));
  }
  End(key);
}

// The peer can no longer return its leases, and may still be reading, so their pins must go.
void Leases::OnRouteDown(const PeerGateway& peer) {
  std::vector<Key> orphans;
  for (auto& [key, lease] : leases_) {
    if (lease.peer != &peer) continue;
    lease.peer = nullptr;
    orphans.push_back(key);
  }
  for (const Key& key : orphans) Revoke(key);
}

void Leases::RecallWithdrawn(EndpointId endpoint, const Pending& pending) {
  RecallWhere(
      [&](const Lease& lease) {
        return lease.endpoint == endpoint &&
               (lease.peer == nullptr || Check(lease) != ErrorCode::kOk);
      },
      pending);
}

void Leases::RecallAll(EndpointId endpoint, const Pending& pending) {
  RecallWhere([&](const Lease& lease) { return lease.endpoint == endpoint; }, pending);
}

void Leases::RecallPush(RequestId push, const Pending& pending) {
  RecallWhere(
      [&](const Lease& lease) {
        return lease.request.source.name[0] == kPushSource && lease.request.source.name[1] == push;
      },
      pending);
}

// A lease that has not been issued needs no recall, because Issue checks its source again.
void Leases::RecallWhere(const std::function<bool(const Lease&)>& matches, const Pending& pending) {
  for (auto& [key, lease] : leases_) {
    if (!lease.issued || !matches(lease)) continue;
    if (lease.until_ended.empty()) recalls_.push_back({.lease = key});
    lease.until_ended.push_back(pending);
  }
}

Instant Leases::NextDeadline() const {
  if (recalls_.empty()) return kNever;
  return recalls_.back().deadline == kNever ? Instant() : recalls_.front().deadline;
}

void Leases::EnforceRecalls(Instant now) {
  for (auto added = recalls_.rbegin(); added != recalls_.rend() && added->deadline == kNever;
       ++added) {
    added->deadline = now + kRecallPatience;
  }
  while (!recalls_.empty() && recalls_.front().deadline <= now) {
    const Key key = recalls_.front().lease;
    recalls_.pop_front();
    Revoke(key);
  }
}

void Leases::Revoke(const Key& key) {
  const auto found = leases_.find(key);
  if (found == leases_.end()) return;
  if (!found->second.issued) return End(key);
  const Pins::Handle pin = found->second.pin;
  pins_.Revoke(pin, WhenReleased([this, key] { End(key); }));
}

void Leases::End(const Key& key) {
  // Whatever waits for the lease is released only on return, when both tables agree again.
  const auto ended = leases_.extract(key);
  if (!ended.empty() && --counts_[key.first] == 0) counts_.erase(key.first);
}

}  // namespace weft::gateway
