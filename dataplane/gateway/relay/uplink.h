// The gateway's end of one endpoint's rings, and what it knows of that endpoint's routes.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "dataplane/base/record_queue.h"
#include "dataplane/formats/uplink_layout.h"
#include "dataplane/formats/uplink_records.h"
#include "dataplane/gateway/fairness/share.h"
#include "dataplane/gateway/node/node_types.h"
#include "dataplane/memory/staging_map.h"

namespace weft::gateway {

class PeerGateway;

// The records that pass between a local endpoint and one other.
class Flow {
 public:
  // A kData is now in the local endpoint's ring.
  void OnPlaced(uint32_t sequence) {
    if (sequence - begin_ > end_ - begin_) [[unlikely]] {
      // After a gap the sender replays from what is unacknowledged, which starts the run again.
      begin_ = sequence;
      end_ = sequence;
    }
    if (sequence != end_) return;
    if (++end_ - begin_ > kLongestRun) ++begin_;
  }

  // Whether all from `begin` up to, but without, `end` were placed.
  bool HasPlaced(uint32_t begin, uint32_t end) const {
    return begin == end || RangeFits(begin - begin_, end - begin, end_ - begin_);
  }

  uint32_t flushes_awaited = 0;

 private:
  // Short enough that wrapped numbers stay unambiguous.
  static constexpr uint32_t kLongestRun = 1U << 30;

  uint32_t begin_ = 0;
  uint32_t end_ = 0;
};

// One endpoint's use of one peer gateway. It outlasts the connections to that gateway.
class Route {
 public:
  static constexpr size_t kMaxFlows = 65536;

  explicit Route(PeerGateway& gateway) : peer(gateway) {}

  // Adds the flow if it is new. Null past kMaxFlows. Valid until the next call.
  Flow* UseFlow(EndpointId other) {
    if (last_flow_ != nullptr && last_other_ == other) [[likely]] {
      return last_flow_;
    }
    return SwitchFlow(other);
  }
  Flow* FindFlow(EndpointId other);
  bool EraseFlow(EndpointId other);
  const absl::flat_hash_map<EndpointId, Flow>& flows() const { return flows_; }

  PeerGateway& peer;
  RouteId id = 0;  // What the last kRouteUp said, or 0 while the route is down.

 private:
  Flow* SwitchFlow(EndpointId other);

  absl::flat_hash_map<EndpointId, Flow> flows_;
  EndpointId last_other_ = 0;
  Flow* last_flow_ = nullptr;
};

// An uplink is *hot* while it is polled on every pass, and *parked* while its sleep flag is raised.
class Uplink {
 public:
  // Touches no shared memory before Start. Whenever it turns hot, it adds itself to `hot_list`.
  Uplink(EndpointConfig config, SharePtr share, std::vector<Uplink*>& hot_list);
  // Takes the rings over from whichever gateway had them last.
  void Start();

  EndpointId id() const { return config_.id; }
  FabricId fabric() const { return config_.fabric; }
  const std::string& domain() const { return config_.domain; }
  Capabilities capabilities() const { return config_.capabilities; }
  int doorbell_socket() const { return config_.doorbell.get(); }
  const std::shared_ptr<const Mapping>& mapping() const { return config_.uplink; }
  const UplinkLayout& layout() const { return layout_; }
  StagingMap& staging() const { return staging_; }

  const SharePtr& share() const { return queue_entry.domain(); }

  bool has_records() const { return up_.HasRecord(); }
  uint64_t drained_bytes() const { return up_.position(); }
  // Passes the up ring's records to `handle`, until they have taken `budget` bytes of the ring.
  template <typename Handle>
  void Drain(size_t budget, Handle handle) {
    const uint64_t start = up_.position();
    RingRecord record;
    while (!broken() && up_.position() - start < budget) {
      const RingReader::Peeked peeked = up_.Peek(record);
      if (peeked == RingReader::Peeked::kCorrupt) Break("its up ring is corrupt");
      if (peeked != RingReader::Peeked::kRecord) break;
      handle(record);
      up_.Pop(record);
    }
    if (up_.position() != start) {
      up_.Release();
      MarkNews();
    }
  }

  // Writes a kData or kSignal. False if it would overtake a notice, or there is no room.
  template <typename MakeHeader>
  bool Deliver(UplinkKind kind, MakeHeader make_header, ConstBytes payload) {
    if (!notices_.empty()) return false;
    if (ring_may_be_short_ && !FitsShortRing(payload.size())) return false;
    if (kind == UplinkKind::kSignal && down_.Unread() >= kRoomForSignals) return false;
    if (!down_.WriteMade(kind, make_header, payload)) return false;
    MarkNews();
    return true;
  }

  // How many bytes of records may be asked for now. The rest of the ring is left for the others.
  size_t SpareRoom() const;

  // Writes a record now, or when there is room.
  void Notify(UplinkKind kind, ConstBytes head = {}, ConstBytes tail = {});
  // True if it wrote any.
  bool WriteWaitingNotices();
  bool has_waiting_notices() const { return !notices_.empty(); }

  // Counts a command until its answer is in the ring. False, and broken, past kMaxCommands.
  bool AcceptCommand();
  void FinishCommand(CommandId id, ErrorCode error);

  Route* FindRoute(RouteId id) {
    if (last_route_ != nullptr && last_route_->id == id && id != 0) [[likely]] {
      return last_route_;
    }
    return SwitchRoute(id);
  }
  Route* FindRoute(const PeerGateway& peer) {
    if (last_route_ != nullptr && &last_route_->peer == &peer) [[likely]] {
      return last_route_;
    }
    return SwitchRoute(peer);
  }
  Route& AddRoute(PeerGateway& peer);
  void SetRouteId(Route& route, RouteId id);
  void EraseRoute(Route& route);
  std::unordered_map<const PeerGateway*, Route>& routes() { return routes_; }

  // Stops all reading and writing. The engine then retires the endpoint.
  [[gnu::cold]] void Break(std::string reason);
  bool broken() const { return !broken_reason_.empty(); }
  const std::string& broken_reason() const { return broken_reason_; }

  void Heat();
  // Rings the library, if there is news for it and it sleeps.
  void RingLibrary() {
    if (std::exchange(has_news_, false)) library_.RingIfAsleep();
  }
  // Whether there was news since the last call.
  bool TakeRecentUse() { return std::exchange(used_recently_, false); }
  // Parking is RaiseFlag, SleepBarrier, TryPark. That fails if work came meanwhile.
  void RaiseFlag() { layout_.header().gateway_sleep_flag.Raise(); }
  bool TryPark();

  // While it waits, so do the up ring's records, and the uplink may be parked.
  FairQueueEntry queue_entry;
  RelayStats stats;
  // Set when gateways to which it has no route may want to hear of its end.
  bool widely_known = false;
  bool retired = false;

 private:
  static constexpr size_t kRoomForSignals = UplinkLayout::kDownRingBytes / 4 * 3;
  // Far more than all the commands, routes and flows of a library that has merely stopped.
  static constexpr size_t kMaxWaitingNoticeBytes = 16 * kMiB;

  void MarkNews() {
    has_news_ = true;
    used_recently_ = true;
    if (!hot_) Heat();
  }
  [[gnu::cold]] bool FitsShortRing(size_t payload_bytes);
  bool WriteNotice(UplinkKind kind, ConstBytes head, ConstBytes tail);
  Route* SwitchRoute(RouteId id);
  Route* SwitchRoute(const PeerGateway& peer);

  EndpointConfig config_;
  UplinkLayout layout_;
  mutable StagingMap staging_;
  std::vector<Uplink*>& hot_list_;
  RingReader up_;
  RingWriter down_;
  Doorbell library_;
  RecordQueue notices_;
  size_t commands_ = 0;
  bool ring_may_be_short_ = true;  // See ring_pages.h.
  bool hot_ = false;
  bool has_news_ = false;
  bool used_recently_ = false;
  std::string broken_reason_;
  std::unordered_map<const PeerGateway*, Route> routes_;
  absl::flat_hash_map<RouteId, Route*> routes_by_id_;
  Route* last_route_ = nullptr;
};

}  // namespace weft::gateway
