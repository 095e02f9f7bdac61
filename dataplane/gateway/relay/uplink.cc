#include "dataplane/gateway/relay/uplink.h"

#include <algorithm>
#include <tuple>

#include "dataplane/base/text.h"
#include "dataplane/formats/ring_pages.h"

namespace weft::gateway {

Uplink::Uplink(EndpointConfig config, SharePtr share, std::vector<Uplink*>& hot_list)
    : queue_entry(std::move(share)),
      stats{.endpoint = config.id},
      config_(std::move(config)),
      layout_(*config_.uplink),
      staging_(layout_, config_.uplink_fd.get(), config_.charge_staging, config_.uplink),
      activity_(this, hot_list, layout_.header(), config_.doorbell.get()) {}

void Uplink::Start() {
  layout_.header().gateway_sleep_flag.SpareWakers();
  up_ = RingReader(layout_.up_ring());
  up_.SkipAll();
  up_.Release();
  // Every gateway begins with kHello, so a ring that has no record holds no old payload either.
  const RingReader scout(layout_.down_ring());
  const bool is_new = scout.position() == 0 && !scout.HasRecord();
  down_ = is_new ? RingWriter(layout_.down_ring()) : RingWriter::Resume(layout_.down_ring());
  activity_.MarkNews();
  Notify(UplinkKind::kHello);
}

bool Uplink::FitsShortRing(size_t payload_bytes) {
  ring_may_be_short_ = RingPages(layout_).is_short();
  return !ring_may_be_short_ || down_.Unread() + payload_bytes < RingPages::kShortRingBytes;
}

size_t Uplink::SpareRoom() const {
  const size_t half =
      (RingPages(layout_).is_short() ? RingPages::kShortRingBytes : UplinkLayout::kDownRingBytes) /
      2;
  return waiting_.empty() ? half - std::min(half, down_.Unread()) : 0;
}

void Uplink::Notify(UplinkKind kind, ConstBytes head, ConstBytes tail) {
  if (broken() || (waiting_.empty() && Write(kind, head, tail))) return;
  if (waiting_notice_bytes() > kMaxWaitingNoticeBytes) {
    return Break("it keeps asking and does not read its down ring");
  }
  waiting_.Push(static_cast<uint64_t>(kind), head, tail);
  activity_.Heat();
}

bool Uplink::Write(UplinkKind kind, ConstBytes head, ConstBytes tail) {
  const size_t size = head.size() + tail.size();
  std::byte* room = down_.Reserve(size);
  if (room == nullptr) return false;
  CopyBytes(room, head.data(), head.size());
  CopyBytes(room + head.size(), tail.data(), tail.size());
  down_.Commit(static_cast<uint8_t>(kind), size);
  if (kind == UplinkKind::kDone || kind == UplinkKind::kAtomicDone) --commands_;
  activity_.MarkNews();
  return true;
}

bool Uplink::MayHold() const {
  return held_bytes_ < config_.max_held_bytes &&
         waiting_notice_bytes() < kNoticeBytesThatStopHolding &&
         share()->node_budget->held_bytes < kMaxHeldOfDomain &&
         share()->parent->node_budget->held_bytes < kMaxHeldOfFabric;
}

void Uplink::Hold(UplinkKind kind, const ChannelHeader& header, ConstBytes payload) {
  waiting_.Push(static_cast<uint64_t>(kind), AsBytes(header), payload);
  CountHeld(RecordQueue::Footprint(sizeof header + payload.size()));
  activity_.Heat();
}

void Uplink::CountHeld(int64_t bytes) {
  held_bytes_ += bytes;
  share()->node_budget->held_bytes += bytes;
  share()->parent->node_budget->held_bytes += bytes;
}

bool Uplink::WriteHeld(UplinkKind kind, ConstBytes record) {
  if ((ring_may_be_short_ && !FitsShortRing(record.size())) || !Write(kind, record, {})) {
    return false;
  }
  CountHeld(-static_cast<int64_t>(RecordQueue::Footprint(record.size())));
  ChannelHeader header;
  std::ignore = Take(record, header);
  Route* route = kind == UplinkKind::kData ? routes_.Find(header.route) : nullptr;
  if (Flow* flow = route != nullptr ? route->FindFlow(header.peer) : nullptr) {
    flow->OnPlaced(header.sequence);
  }
  return true;
}

bool Uplink::WriteWaiting() {
  bool wrote = false;
  for (; !waiting_.empty(); waiting_.Pop(), wrote = true) {
    const RecordQueue::Record first = waiting_.Front();
    const auto kind = static_cast<UplinkKind>(first.tag);
    const bool held = kind == UplinkKind::kData || kind == UplinkKind::kSignal;
    if (!(held ? WriteHeld(kind, first.bytes) : Write(kind, first.bytes, {}))) break;
  }
  return wrote;
}

void Uplink::DropWaiting() {
  CountHeld(-static_cast<int64_t>(held_bytes_));
  waiting_.Clear();
}

bool Uplink::AcceptCommand() {
  if (++commands_ <= kMaxCommands) return true;
  Break(Concat("it has more than ", kMaxCommands, " commands unanswered"));
  return false;
}

void Uplink::FinishCommand(CommandId id, ErrorCode error) {
  Notify(UplinkKind::kDone, AsBytes(CommandResult{.id = id, .error = error}));
}

void Uplink::Break(std::string reason) {
  if (broken()) return;
  broken_reason_ = std::move(reason);
  DropWaiting();
  activity_.Heat();
}

}  // namespace weft::gateway
