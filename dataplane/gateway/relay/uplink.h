// The gateway's end of one endpoint's rings.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "dataplane/base/record_queue.h"
#include "dataplane/formats/uplink_layout.h"
#include "dataplane/formats/uplink_records.h"
#include "dataplane/gateway/fairness/share.h"
#include "dataplane/gateway/node/node_types.h"
#include "dataplane/gateway/relay/route_table.h"
#include "dataplane/gateway/relay/uplink_activity.h"
#include "dataplane/memory/staging_map.h"

namespace weft::gateway {

// Records of channels go into the down ring only if there is room, since their senders keep them.
// Everything else is a *notice*, which nobody would repeat, and so waits here for room.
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
  RouteTable& routes() { return routes_; }
  UplinkActivity& activity() { return activity_; }

  // Whether the up ring has records that may be read now.
  bool has_records() const { return up_.HasRecord() && !queue_entry.waiting() && !broken(); }
  uint64_t read_position() const { return up_.position(); }
  // The read position once all that is now in the up ring has been read. This walks the ring.
  uint64_t FindEndOfRecords() const {
    RingReader scout = up_;
    scout.SkipAll();
    return scout.position();
  }
  // Passes the up ring's records to `handle`, until they have taken `budget` bytes of the ring.
  // Returns how many they took.
  template <typename Handle>
  uint64_t Drain(size_t budget, Handle handle) {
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
      activity_.MarkNews();
    }
    return up_.position() - start;
  }

  // Writes a kData or kSignal. Returns false if it would overtake a notice, or there is no room.
  template <typename MakeHeader>
  bool Deliver(UplinkKind kind, MakeHeader make_header, ConstBytes payload) {
    if (!notices_.empty()) return false;
    if (ring_may_be_short_ && !FitsShortRing(payload.size())) return false;
    if (kind == UplinkKind::kSignal && down_.Unread() >= kRoomForSignals) return false;
    if (!down_.WriteMade(kind, make_header, payload)) return false;
    activity_.MarkNews();
    return true;
  }
  // How many bytes of records may be asked for again now. Half of the ring is left for new ones.
  size_t SpareRoom() const;

  // Writes a notice now, or when there is room.
  void Notify(UplinkKind kind, ConstBytes head = {}, ConstBytes tail = {});
  // Returns true if it wrote any.
  bool WriteWaitingNotices();
  bool has_waiting_notices() const { return !notices_.empty(); }

  // Counts a command until its answer is in the ring. Past kMaxCommands it breaks the uplink, and
  // returns false.
  bool AcceptCommand();
  void FinishCommand(CommandId id, ErrorCode error);

  // Stops all reading and writing. The shard then retires the endpoint.
  [[gnu::cold]] void Break(std::string reason);
  bool broken() const { return !broken_reason_.empty(); }
  const std::string& broken_reason() const { return broken_reason_; }

  void CountReceivedRecords() {
    stats.bytes_received += uncounted_received_bytes;
    share()->CountReceived(std::exchange(uncounted_received_bytes, 0));
  }

  // While this waits in the fair queue, so do the up ring's records, and the uplink may be parked.
  FairQueueEntry queue_entry;
  RelayStats stats;
  // A delivered record adds only to this, and CountReceivedRecords passes it on now and then.
  uint64_t uncounted_received_bytes = 0;
  uint64_t considered_at = 0;  // The read position when the RoundTripSampler last looked.
  // Gateways to which the endpoint has no route may want to hear of its end.
  bool widely_known = false;
  // Its copies have ended, and its peers have been told that it is gone.
  bool retired = false;

 private:
  // Signals are repeated cheaply, so they leave the last quarter of the ring to data.
  static constexpr size_t kRoomForSignals = UplinkLayout::kDownRingBytes / 4 * 3;
  // This is far more than all the commands, routes and flows of a library that has merely stopped.
  static constexpr size_t kMaxWaitingNoticeBytes = 16 * kMiB;

  [[gnu::cold]] bool FitsShortRing(size_t payload_bytes);
  bool WriteNotice(UplinkKind kind, ConstBytes head, ConstBytes tail);

  EndpointConfig config_;
  UplinkLayout layout_;
  mutable StagingMap staging_;
  UplinkActivity activity_;
  RouteTable routes_;
  RingReader up_;
  RingWriter down_;
  RecordQueue notices_;
  size_t commands_ = 0;
  bool ring_may_be_short_ = true;  // ring_pages.h says why a down ring starts short.
  std::string broken_reason_;
};

}  // namespace weft::gateway
