#include "dataplane/gateway/relay/uplink.h"

#include <algorithm>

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
  layout_.header().gateway_sleep_flag.Adopt();
  up_ = RingReader(layout_.up_ring());
  up_.SkipAll();
  up_.Release();
  down_ = RingWriter::Resume(layout_.down_ring());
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
  return notices_.empty() ? half - std::min(half, down_.Unread()) : 0;
}

void Uplink::Notify(UplinkKind kind, ConstBytes head, ConstBytes tail) {
  if (broken() || (notices_.empty() && WriteNotice(kind, head, tail))) return;
  if (notices_.size_bytes() > kMaxWaitingNoticeBytes) {
    return Break("it keeps asking and does not read its down ring");
  }
  notices_.Push(static_cast<uint64_t>(kind), head, tail);
  activity_.Heat();
}

bool Uplink::WriteNotice(UplinkKind kind, ConstBytes head, ConstBytes tail) {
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

bool Uplink::WriteWaitingNotices() {
  bool wrote = false;
  while (!notices_.empty()) {
    const RecordQueue::Record notice = notices_.Front();
    if (!WriteNotice(static_cast<UplinkKind>(notice.tag), notice.bytes, {})) break;
    notices_.Pop();
    wrote = true;
  }
  return wrote;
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
  notices_.Clear();
  activity_.Heat();
}

}  // namespace weft::gateway
