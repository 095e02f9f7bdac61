#include "dataplane/gateway/bulk/lender.h"

#include <algorithm>

namespace weft::gateway {
namespace {

// After this, a recalled lease loses its registration, and other readers of that ask again.
constexpr Duration kRecallPatience = std::chrono::milliseconds(100);

void Answer(PeerGateway& peer, uint64_t number, ErrorCode error, ConstBytes body = {}) {
  peer.SendSurely(AsBytes(LeaseAnswerMessage{.error = error, .lease = number}), body);
}

}  // namespace

void Lender::OnWanted(PeerGateway& peer, uint64_t number, ConstBytes body) {
  const auto refuse = [&](ErrorCode error) { Answer(peer, number, error); };
  const Key key{peer.route_id(), number};
  LeaseRequest request;
  if (!Take(body, request) || request.length == 0 || request.length > kMaxLeaseBytes ||
      !RangeFits(request.offset, request.length, request.source.length) || leases_.contains(key)) {
    return refuse(ErrorCode::kProtocolError);
  }
  const Exposure exposure = sources_.Expose(peer, request.source);
  if (exposure.error != ErrorCode::kOk) return refuse(exposure.error);
  const auto count = counts_.find(key.first);
  if (peer.reads() == nullptr || (count != counts_.end() && count->second >= kMaxLeases)) {
    return refuse(kUseSends);
  }
  const Pins::Handle pin = pins_.Acquire(peer.fabric(), peer.rdma_fabric(), exposure,
                                         exposure.data + request.offset, /*for_peers=*/true);
  if (pin == nullptr) return refuse(kUseSends);

  leases_[key] = {.peer = &peer,
                  .request = request,
                  .data = exposure.data,
                  .endpoint = exposure.endpoint,
                  .pin = pin};
  ++counts_[key.first];
  if (pin->settled) return Grant(key);
  pin->on_settled.emplace_back([this, key] { Grant(key); });
}

void Lender::Grant(const Key& key) {
  const auto found = leases_.find(key);
  if (found == leases_.end() || found->second.granted || !found->second.pin->settled) return;
  Lease& lease = found->second;
  const Pins::Pin& pin = *lease.pin;
  ErrorCode error = Check(lease);
  std::optional<ReadableRange> range;
  if (error == ErrorCode::kOk && pin.registration != nullptr) {
    const std::byte* first = lease.data + lease.request.offset;
    range = pin.registration->Describe(first - pin.memory.data(),
                                       std::min(lease.request.length, pin.BytesFrom(first)));
  }
  if (!range.has_value()) {
    if (error == ErrorCode::kOk) error = kUseSends;
    Answer(*lease.peer, key.second, error);
    return End(key);
  }
  lease.granted = true;
  lease.request.length = range->length;
  std::array<std::byte, ReadableRange::kMaxEncodedSize> encoded;
  Answer(*lease.peer, key.second, error, range->Encode(encoded));
}

ErrorCode Lender::Check(const Lease& lease) {
  const Exposure exposure = sources_.Expose(*lease.peer, lease.request.source);
  if (exposure.error != ErrorCode::kOk) return exposure.error;
  return exposure.data == lease.data && !lease.pin->revoked ? ErrorCode::kOk : ErrorCode::kTryAgain;
}

void Lender::OnReturned(PeerGateway& peer, const LeaseReturnedMessage& message) {
  const Key key{peer.route_id(), message.lease};
  const auto found = leases_.find(key);
  if (message.error == ErrorCode::kOk) {
    const bool is_out = found != leases_.end() && found->second.granted;
    const ErrorCode error = is_out ? Check(found->second) : ErrorCode::kTryAgain;
    if (error == ErrorCode::kOk) {
      sources_.OnSourceRead(peer, found->second.request.source, found->second.request.length);
    }
    peer.SendSurely(AsBytes(LeaseSettledMessage{.error = error, .lease = message.lease}));
  }
  End(key);
}

// Nobody can return these any more, and their holder may still be reading.
void Lender::OnRouteDown(const PeerGateway& peer) {
  std::vector<Key> orphans;
  for (auto& [key, lease] : leases_) {
    if (lease.peer != &peer) continue;
    lease.peer = nullptr;
    orphans.push_back(key);
  }
  for (const Key& key : orphans) Revoke(key);
}

void Lender::RecallWithdrawn(EndpointId endpoint, const Pending& pending) {
  RecallWhere(
      [&](const Lease& lease) {
        return lease.endpoint == endpoint &&
               (lease.peer == nullptr || Check(lease) != ErrorCode::kOk);
      },
      pending);
}

void Lender::RecallAll(EndpointId endpoint, const Pending& pending) {
  RecallWhere([&](const Lease& lease) { return lease.endpoint == endpoint; }, pending);
}

void Lender::RecallPush(RequestId job, const Pending& pending) {
  RecallWhere(
      [&](const Lease& lease) {
        return lease.request.source.name[0] == kPushSource && lease.request.source.name[1] == job;
      },
      pending);
}

// One that is not granted yet is checked again before it would be.
void Lender::RecallWhere(const std::function<bool(const Lease&)>& matches, const Pending& pending) {
  for (auto& [key, lease] : leases_) {
    if (!lease.granted || !matches(lease)) continue;
    if (lease.until_ended.empty()) recalls_.emplace_back(Now() + kRecallPatience, key);
    lease.until_ended.push_back(pending);
  }
}

void Lender::Poll(Instant now) {
  while (NextDeadline() <= now) {
    const Key key = recalls_.front().second;
    recalls_.pop_front();
    Revoke(key);
  }
}

void Lender::Revoke(const Key& key) {
  const auto found = leases_.find(key);
  if (found == leases_.end()) return;
  if (!found->second.granted) return End(key);
  const Pins::Handle pin = found->second.pin;
  pins_.Revoke(pin, WhenReleased([this, key] { End(key); }));
}

void Lender::End(const Key& key) {
  // What waited for it runs once the tables are whole again.
  const auto ended = leases_.extract(key);
  if (!ended.empty() && --counts_[key.first] == 0) counts_.erase(key.first);
}

}  // namespace weft::gateway
