#include "dataplane/gateway/relay/waiting_senders.h"

#include <algorithm>

namespace weft::gateway {
namespace {

// A sender that finds the line full comes back by itself, a few seconds later.
constexpr size_t kMaxSendersOfEndpoint = 16384;
// The pause lets the records that were called for arrive, and grows while the ring stays full.
constexpr Duration kFirstCallPause = std::chrono::milliseconds(2);
constexpr Duration kLongestCallPause = std::chrono::milliseconds(50);

}  // namespace

void WaitingSenders::Add(Instant now, const PeerGateway& peer, EndpointId source,
                         EndpointId receiver, size_t bytes) {
  Line& line = lines_[{peer.fabric().id, receiver}];
  const Sender sender(peer.address(), source);
  if (!line.bytes.contains(sender)) {
    if (line.order.size() >= kMaxSendersOfEndpoint) return;
    line.order.push_back(sender);
  }
  size_t& owed = line.bytes[sender];
  owed = std::min(owed + RingMemory::Footprint(sizeof(ChannelHeader) + bytes),
                  OutboxLayout::kMaxChannelBytes);
  due_ = std::min(due_, std::max(line.due, now + kFirstCallPause));
}

size_t WaitingSenders::CallSenders(Instant now) {
  size_t called = 0;
  due_ = kNever;
  for (auto at = lines_.begin(); at != lines_.end();) {
    Line& line = at->second;
    if (now >= line.due) {
      const size_t count = Call(at->first.first, at->first.second, line);
      line.pause = count != 0 ? kFirstCallPause
                              : std::clamp(2 * line.pause, kFirstCallPause, kLongestCallPause);
      line.due = now + line.pause;
      called += count;
    }
    if (line.order.empty()) {
      at = lines_.erase(at);
    } else {
      due_ = std::min(due_, line.due);
      ++at;
    }
  }
  return called;
}

size_t WaitingSenders::Call(FabricId fabric, EndpointId receiver, Line& line) {
  const Uplink* uplink = uplinks_.Find(fabric, receiver);
  if (uplink == nullptr && uplinks_.IsReserved(fabric, receiver)) return 0;
  // If the receiver has gone, all are called, and learn that from the answer.
  size_t room = uplink == nullptr ? SIZE_MAX : uplink->SpareRoom();
  size_t called = 0;
  for (; room != 0 && !line.order.empty(); line.order.pop_front(), ++called) {
    const auto& [gateway, source] = line.order.front();
    room -= std::min(room, line.bytes.extract(line.order.front()).mapped());
    // A gateway whose connection has ended asks again on the next.
    if (PeerGateway* peer = peers_.Find(fabric, RouteAddress::Between(receiver, gateway, source))) {
      peer->SendSurely(AsBytes(ResendMessage{.source = receiver, .destination = source}));
    }
  }
  return called;
}

}  // namespace weft::gateway
