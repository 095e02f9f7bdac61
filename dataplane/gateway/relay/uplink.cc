#include "dataplane/gateway/relay/uplink.h"

#include <algorithm>

#include "dataplane/base/text.h"
#include "dataplane/formats/ring_pages.h"

namespace weft::gateway {

Flow* Route::FindFlow(EndpointId other) {
  const auto found = flows_.find(other);
  return found == flows_.end() ? nullptr : &found->second;
}

bool Route::EraseFlow(EndpointId other) {
  last_flow_ = nullptr;
  return flows_.erase(other) != 0;
}

Flow* Route::SwitchFlow(EndpointId other) {
  last_other_ = other;
  last_flow_ = flows_.size() < kMaxFlows ? &flows_[other] : FindFlow(other);
  return last_flow_;
}

Uplink::Uplink(EndpointConfig config, SharePtr share, std::vector<Uplink*>& hot_list)
    : queue_entry(std::move(share)),
      stats{.endpoint = config.id},
      config_(std::move(config)),
      layout_(*config_.uplink),
      staging_(layout_, config_.uplink_fd.get(), config_.charge_staging, config_.uplink),
      hot_list_(hot_list),
      library_(&layout_.header().library_sleep_flag, config_.doorbell.get()) {}

void Uplink::Start() {
  layout_.header().gateway_sleep_flag.Adopt();
  up_ = RingReader(layout_.up_ring());
  up_.SkipAll();
  up_.Release();
  down_ = RingWriter::Resume(layout_.down_ring());
  MarkNews();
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
  Heat();
}

bool Uplink::WriteNotice(UplinkKind kind, ConstBytes head, ConstBytes tail) {
  const size_t size = head.size() + tail.size();
  std::byte* room = down_.Reserve(size);
  if (room == nullptr) return false;
  CopyBytes(room, head.data(), head.size());
  CopyBytes(room + head.size(), tail.data(), tail.size());
  down_.Commit(static_cast<uint8_t>(kind), size);
  if (kind == UplinkKind::kDone || kind == UplinkKind::kAtomicDone) --commands_;
  MarkNews();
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

Route* Uplink::SwitchRoute(RouteId id) {
  const auto found = routes_by_id_.find(id);
  return found == routes_by_id_.end() ? nullptr : last_route_ = found->second;
}

Route* Uplink::SwitchRoute(const PeerGateway& peer) {
  const auto found = routes_.find(&peer);
  return found == routes_.end() ? nullptr : last_route_ = &found->second;
}

Route& Uplink::AddRoute(PeerGateway& peer) {
  return routes_.try_emplace(&peer, peer).first->second;
}

void Uplink::SetRouteId(Route& route, RouteId id) {
  routes_by_id_.erase(route.id);
  route.id = id;
  if (id != 0) routes_by_id_[id] = &route;
}

void Uplink::EraseRoute(Route& route) {
  last_route_ = nullptr;
  routes_by_id_.erase(route.id);
  routes_.erase(&route.peer);
}

void Uplink::Break(std::string reason) {
  if (broken()) return;
  broken_reason_ = std::move(reason);
  notices_.Clear();
  Heat();
}

void Uplink::Heat() {
  if (std::exchange(hot_, true)) return;
  layout_.header().gateway_sleep_flag.Lower();
  hot_list_.push_back(this);
}

bool Uplink::TryPark() {
  const bool has_work =
      broken() ? !retired : (has_records() && !queue_entry.waiting()) || WriteWaitingNotices();
  if (has_work || has_news_) {
    layout_.header().gateway_sleep_flag.Lower();
    return false;
  }
  hot_ = false;
  return true;
}

}  // namespace weft::gateway
