#include "dataplane/gateway/relay/waiting_senders.h"

#include <algorithm>

namespace weft::gateway {
namespace {

// A sender that finds the line full comes back by itself, a few seconds later.
constexpr size_t kMaxSendersOfEndpoint = 16384;
// The pause lets the records that were called for arrive, and grows while the ring stays full.
constexpr Duration kFirstPause = std::chrono::milliseconds(2);
constexpr Duration kLongestPause = std::chrono::milliseconds(50);

}  // namespace

void WaitingSenders::Add(const PeerGateway& peer, const ChannelMessage& message, size_t bytes) {
  Line& line = lines_[{peer.fabric().id, message.destination}];
  const Sender sender(peer.address(), message.source);
  if (!line.bytes.contains(sender)) {
    if (line.order.size() >= kMaxSendersOfEndpoint) return;
    line.order.push_back(sender);
  }
  size_t& owed = line.bytes[sender];
  owed = std::min(owed + RingMemory::Footprint(sizeof(ChannelHeader) + bytes),
                  OutboxLayout::kMaxChannelBytes);
  due_ = std::min(due_, std::max(line.due, now_ + kFirstPause));
}

size_t WaitingSenders::CallSenders() {
  size_t called = 0;
  due_ = kNever;
  for (auto at = lines_.begin(); at != lines_.end();) {
    Line& line = at->second;
    if (now_ >= line.due) {
      const size_t count = Call(at->first.first, at->first.second, line);
      line.pause =
          count != 0 ? kFirstPause : std::clamp(2 * line.pause, kFirstPause, kLongestPause);
      line.due = now_ + line.pause;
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
    if (PeerGateway* peer = peers_.Find(fabric, gateway)) {
      peer->SendSurely(AsBytes(
          ChannelMessage{.type = MessageType::kResend, .source = receiver, .destination = source}));
    }
  }
  return called;
}

}  // namespace weft::gateway
