#include "dataplane/gateway/relay/forwarder.h"

#include <memory>
#include <tuple>
#include <utility>

#include "dataplane/formats/gateway_messages.h"
#include "dataplane/transport/connection_types.h"

namespace weft::gateway {
namespace {

static_assert(sizeof(RecordMessage) + kMaxChannelPayload <= kMaxMessageSize);

// This spares a program that ends the wait for a resend, and holds up others only briefly.
constexpr uint64_t kBytesAtOnceAtEnd = UplinkLayout::kUpRingBytes;

bool IsData(UplinkKind kind) { return kind == UplinkKind::kData || kind == UplinkKind::kKept; }

// What a record counted for when it was read from the up ring.
int64_t RingWeightOf(ConstBytes rest) {
  return static_cast<int64_t>(RingMemory::Footprint(sizeof(ChannelHeader) + rest.size()));
}

[[gnu::noinline]] void SendFlush(Uplink& from, Route& route, const ChannelHeader& header) {
  // The library's flags are left out, because one of them would pass for kSourceHasEnded.
  const FlushMessage message{.kind = header.kind,
                             .source = from.id(),
                             .destination = header.peer,
                             .end = header.sequence,
                             .begin = header.acknowledged};
  Flow* flow = route.FindFlow(header.peer);
  if (flow != nullptr && route.peer.Send(from.id(), AsBytes(message))) ++flow->flushes_awaited;
}

}  // namespace

[[gnu::always_inline]] inline size_t Forwarder::Send(Uplink& from, Route& route, UplinkKind kind,
                                                     const ChannelHeader& header, ConstBytes rest) {
  if (kind == UplinkKind::kFlush) [[unlikely]] {
    SendFlush(from, route, header);
    return 0;
  }
  if (KeptRecord kept; kind == UplinkKind::kKept && Take(rest, kept)) {
    OutboxPlace at{kept.position, header.sequence};
    const OutboxChannel channel{route.peer.address(), header.peer, kept.slot};
    // A record that is no longer kept has been acknowledged, or given up.
    const auto record = OutboxReader(from.layout().outbox(), channel, buffer_).Read(at);
    if (!record) return 0;
    rest = record->bytes;
  }
  const RecordMessage message{.type = IsData(kind) ? MessageType::kData : MessageType::kSignal,
                              .kind = header.kind,
                              .flags = header.flags,
                              .source = from.id(),
                              .destination = header.peer,
                              .sequence = header.sequence,
                              .acknowledged = header.acknowledged};
  if (!route.peer.Send(from.id(), AsBytes(message), rest)) return 0;
  from.stats.bytes_sent += rest.size();
  return kind == UplinkKind::kKept ? rest.size() : 0;
}

void Forwarder::Forward(Instant now, Uplink& from, UplinkKind kind, const ChannelHeader& header,
                        ConstBytes rest) {
  Route* route = from.routes().Find(header.route);
  if (route == nullptr || route->UseFlow(header.peer) == nullptr) [[unlikely]] {
    // A route that is stale or down has its records sent again when it comes up.
    if (!IsData(kind)) ++from.stats.records_dropped;
  } else if (route->line != nullptr || !route->peer.has_room()) [[unlikely]] {
    Wait(now, from, *route, kind, header, rest);
  } else {
    from.Reweigh(static_cast<int64_t>(Send(from, *route, kind, header, rest)));
  }
}

void Forwarder::Wait(Instant now, Uplink& from, Route& route, UplinkKind kind,
                     const ChannelHeader& header, ConstBytes rest) {
  if (from.bytes_in_lines >= kMaxBytesInLines) {
    if (IsData(kind)) return deliveries_.Resend(&from, route.peer, from.id(), header.peer);
    ++from.stats.records_dropped;
    return;
  }
  if (route.line == nullptr) {
    const auto serve = [this, &from, &route](Instant /*now*/, uint64_t most) {
      return Serve(from, route, most);
    };
    route.line = std::make_unique<Line>(room_, route.peer, from.share(), serve);
    std::swap(route.line->records, spare_);
    route.line->entry.Join();
  }
  RecordQueue& records = route.line->records;
  const size_t before = records.size_bytes();
  records.Push(Line::TagOf(kind, now), AsBytes(header), rest);
  from.bytes_in_lines += records.size_bytes() - before;
  // It counts when it is sent.
  from.Reweigh(-RingWeightOf(rest));
}

size_t Forwarder::SendFirst(Uplink& from, Route& route) {
  RecordQueue& records = route.line->records;
  auto [tag, rest] = records.Front();
  ChannelHeader header;
  std::ignore = Take(rest, header);
  return RingWeightOf(rest) + Send(from, route, Line::KindOf(tag), header, rest);
}

uint64_t Forwarder::Serve(Uplink& from, Route& route, uint64_t most) {
  RecordQueue& records = route.line->records;
  uint64_t bytes = 0;
  from.bytes_in_lines -= records.size_bytes();
  for (; !records.empty() && bytes < most && route.peer.has_room(); records.Pop()) {
    bytes += SendFirst(from, route);
  }
  from.bytes_in_lines += records.size_bytes();
  from.share()->Count(Direction::kSent, bytes);
  records.empty() ? DropLine(from, route) : route.line->entry.Join();
  return bytes;
}

uint64_t Forwarder::FinishLine(Uplink& from, Route& route) {
  if (route.line == nullptr) return 0;
  RecordQueue& records = route.line->records;
  uint64_t bytes = 0;
  for (from.bytes_in_lines -= records.size_bytes(); !records.empty(); records.Pop()) {
    if (bytes < kBytesAtOnceAtEnd || Line::KindOf(records.Front().tag) == UplinkKind::kSignal) {
      bytes += SendFirst(from, route);
    }
  }
  from.share()->Count(Direction::kSent, bytes);
  DropLine(from, route);
  return bytes;
}

void Forwarder::DropLine(Uplink& from, Route& route) {
  if (route.line == nullptr) return;
  RecordQueue& records = route.line->records;
  from.bytes_in_lines -= records.size_bytes();
  records.Clear();
  std::swap(records, spare_);
  route.line.reset();
}

}  // namespace weft::gateway
