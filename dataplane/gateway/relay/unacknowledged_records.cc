#include "dataplane/gateway/relay/unacknowledged_records.h"

#include <algorithm>
#include <atomic>

namespace weft::gateway {
namespace {

constexpr size_t kBlockBytes = OutboxLayout::kBlockBytes;

uint32_t SlotsUsed(const OutboxLayout& outbox) {
  return std::min<uint32_t>(outbox.state().slots_used.load(std::memory_order_acquire),
                            OutboxLayout::kSlots);
}

}  // namespace

bool UnacknowledgedRecords::Count() {
  end = first;
  const auto count = [this](uint32_t sequence, const OutboxRecord&, ConstBytes) {
    end = sequence + 1;
    return true;
  };
  return ForEach(count) && end != first;
}

std::vector<OutboxChannel> ListChannels(const OutboxLayout& outbox) {
  std::vector<OutboxChannel> channels;
  for (uint32_t number = 0, used = SlotsUsed(outbox); number < used; ++number) {
    const OutboxSlot& slot = outbox.slot(number);
    if (const EndpointId peer = slot.peer.load(std::memory_order_acquire); peer != 0) {
      channels.push_back({{.ip = slot.gateway.ip, .port = slot.gateway.port}, peer, number});
    }
  }
  return channels;
}

std::optional<OutboxChannel> FindChannel(const OutboxLayout& outbox, const IpPort& gateway,
                                         EndpointId peer) {
  for (uint32_t number = 0, used = SlotsUsed(outbox); number < used && peer != 0; ++number) {
    const OutboxSlot& slot = outbox.slot(number);
    if (slot.peer.load(std::memory_order_acquire) == peer && slot.gateway == gateway) {
      return OutboxChannel{gateway, peer, number};
    }
  }
  return std::nullopt;
}

std::optional<UnacknowledgedRecords> CopyUnacknowledged(const OutboxLayout& outbox,
                                                        const OutboxChannel& channel) {
  const OutboxSlot& slot = outbox.slot(channel.slot);
  const OutboxFront front = slot.front.load(std::memory_order_acquire);
  if (slot.peer.load(std::memory_order_acquire) != channel.peer) return std::nullopt;
  const OutboxPosition back = slot.back.load(std::memory_order_acquire);
  UnacknowledgedRecords records{.first = front.sequence};
  for (OutboxPosition at = front.position;;) {
    ConstBytes bytes = outbox.rest_of_block(at);
    const bool last = at / kBlockBytes == back / kBlockBytes && back >= at;
    if (last) bytes = bytes.first(back - at);
    if (records.bytes.size() + bytes.size() > OutboxLayout::kMaxChannelBytes) return std::nullopt;
    records.bytes.insert(records.bytes.end(), bytes.begin(), bytes.end());
    if (last) break;
    at = outbox.link(at / kBlockBytes).load(std::memory_order_relaxed) * kBlockBytes;
  }
  std::atomic_thread_fence(std::memory_order_acquire);
  const bool unchanged = slot.peer.load(std::memory_order_acquire) == channel.peer &&
                         slot.front.load(std::memory_order_relaxed) == front;
  if (!unchanged || !records.Count()) return std::nullopt;
  records.bytes.shrink_to_fit();
  return records;
}

}  // namespace weft::gateway
