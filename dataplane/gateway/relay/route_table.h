// The routes of one endpoint, and what has passed on each.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "dataplane/base/record_queue.h"
#include "dataplane/formats/uplink_records.h"
#include "dataplane/gateway/relay/room_queue.h"

namespace weft::gateway {

// The records that pass between a local endpoint and one other.
class Flow {
 public:
  // Notes that a kData record is now in the local endpoint's ring.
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

  // The library hears only the answers that it asked for, so a peer cannot flood it with them.
  uint32_t flushes_awaited = 0;

 private:
  // A run is kept short enough that wrapped numbers stay unambiguous.
  static constexpr uint32_t kLongestRun = 1U << 30;

  uint32_t begin_ = 0;
  uint32_t end_ = 0;
};

// The records of a route that wait for room on its connection. Each is a ChannelHeader and what
// followed that in the up ring.
struct Line {
  Line(RoomQueue& room, PeerGateway& peer, SharePtr domain, FairQueueEntry::Serve serve)
      : entry(room, peer, std::move(domain), std::move(serve)) {}

  // A record's tag is the time at which it came, with its kind in place of the lowest byte.
  static uint64_t TagOf(UplinkKind kind, Instant now) {
    return (now.time_since_epoch().count() & ~uint64_t{UINT8_MAX}) | static_cast<uint8_t>(kind);
  }
  static UplinkKind KindOf(uint64_t tag) { return static_cast<UplinkKind>(tag); }
  // How long the first record has waited.
  Duration Delay(Instant now) const {
    return std::max(now - Instant(Duration(records.Front().tag)), Duration::zero());
  }

  RoomQueue::Entry entry;
  RecordQueue records;  // It is never empty.
};

// One endpoint's use of one peer gateway. It outlasts the connections to that gateway.
class Route {
 public:
  static constexpr size_t kMaxFlows = 65536;

  explicit Route(PeerGateway& gateway) : peer(gateway) {}

  // Adds the flow if it is new, or returns null past kMaxFlows. The next call may move it.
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
  RouteId id = 0;              // It is what the last kRouteUp said, or 0 while the route is down.
  std::unique_ptr<Line> line;  // It is null unless records wait.
  Duration told_round_trip{};

 private:
  Flow* SwitchFlow(EndpointId other);

  absl::flat_hash_map<EndpointId, Flow> flows_;
  EndpointId last_other_ = 0;
  Flow* last_flow_ = nullptr;
};

// Records come in runs, so the table remembers the route that it found last.
class RouteTable {
 public:
  // Returns null if the number is stale, as 0 always is.
  Route* Find(RouteId id) {
    if (last_ != nullptr && last_->id == id && id != 0) [[likely]] {
      return last_;
    }
    return SwitchTo(id);
  }
  Route* Find(const PeerGateway& peer) {
    if (last_ != nullptr && &last_->peer == &peer) [[likely]] {
      return last_;
    }
    return SwitchTo(peer);
  }
  Route* last_used() const { return last_; }
  Route* FindAny() { return by_peer_.empty() ? nullptr : &by_peer_.begin()->second; }

  // Returns null past kMaxRoutes.
  Route* Add(PeerGateway& peer);
  void SetId(Route& route, RouteId id);
  void Erase(Route& route);

 private:
  Route* SwitchTo(RouteId id);
  Route* SwitchTo(const PeerGateway& peer);

  std::unordered_map<const PeerGateway*, Route> by_peer_;
  absl::flat_hash_map<RouteId, Route*> by_id_;
  Route* last_ = nullptr;
};

}  // namespace weft::gateway
