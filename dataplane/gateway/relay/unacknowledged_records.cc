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

// Whether the channel keeps that record, and so kept it during all that was read before this call.
bool Keeps(const OutboxLayout& outbox, const OutboxChannel& channel, uint32_t sequence) {
  const OutboxSlot& slot = outbox.slot(channel.slot);
  std::atomic_thread_fence(std::memory_order_acquire);
  return slot.peer.load(std::memory_order_acquire) == channel.peer &&
         slot.gateway == channel.gateway &&
         !SequenceBefore(sequence, slot.front.load(std::memory_order_acquire).sequence);
}

OutboxPosition Gather(const OutboxLayout& outbox, OutboxPosition from, MutableBytes to) {
  std::byte* end = to.data();
  return outbox.Walk(
      from, to.size(),
      [&](size_t block) { return outbox.link(block).load(std::memory_order_relaxed); },
      [&](ConstBytes run) { end = std::copy_n(run.data(), run.size(), end); });
}

}  // namespace

std::optional<UnacknowledgedRecord> UnacknowledgedRecords::Read(OutboxPlace& at) const {
  ConstBytes rest = ConstBytes(bytes).subspan(at.position);
  OutboxRecord head;
  if (!Take(rest, head) || head.size > std::min(rest.size(), kMaxChannelPayload)) {
    return std::nullopt;
  }
  at.position += sizeof head + head.size;
  ++at.sequence;
  return UnacknowledgedRecord{head, rest.first(head.size)};
}

bool UnacknowledgedRecords::Count() {
  OutboxPlace at = front();
  while (Read(at)) continue;
  end = at.sequence;
  return at.position == bytes.size() && end != first;
}

std::optional<UnacknowledgedRecord> OutboxReader::Read(OutboxPlace& at) const {
  // Reading a freed record could bring back a page that the library has given up.
  if (!Keeps(outbox_, channel_, at.sequence)) return std::nullopt;
  OutboxRecord head;
  const OutboxPosition body =
      Gather(outbox_, at.position, std::as_writable_bytes(std::span(&head, 1)));
  if (head.size > buffer_.size()) return std::nullopt;
  const MutableBytes bytes(buffer_.data(), head.size);
  const OutboxPosition next = Gather(outbox_, body, bytes);
  if (!Keeps(outbox_, channel_, at.sequence)) return std::nullopt;
  at = {next, at.sequence + 1};
  return UnacknowledgedRecord{head, bytes};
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
                                                        const OutboxChannel& channel,
                                                        size_t& effort) {
  const OutboxSlot& slot = outbox.slot(channel.slot);
  const OutboxPlace front = slot.front.load(std::memory_order_acquire);
  const OutboxPosition back = slot.back.load(std::memory_order_acquire).position;
  size_t size = 0;
  OutboxPosition at = front.position;
  while (size <= OutboxLayout::kMaxChannelBytes &&
         (at / kBlockBytes != back / kBlockBytes || back < at)) {
    size += outbox.rest_of_block(at).size();
    at = outbox.link(at / kBlockBytes).load(std::memory_order_relaxed) * kBlockBytes;
  }
  if (size <= OutboxLayout::kMaxChannelBytes) size += back - at;
  effort += size;
  if (size > OutboxLayout::kMaxChannelBytes) return std::nullopt;
  UnacknowledgedRecords records{.first = front.sequence, .bytes = std::vector<std::byte>(size)};
  Gather(outbox, front.position, records.bytes);
  if (!Keeps(outbox, channel, front.sequence) || !records.Count()) return std::nullopt;
  return records;
}

}  // namespace weft::gateway
