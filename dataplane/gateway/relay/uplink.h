// The gateway's end of one endpoint's rings.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "dataplane/base/record_queue.h"
#include "dataplane/formats/uplink_layout.h"
#include "dataplane/formats/uplink_records.h"
#include "dataplane/formats/uplink_room.h"
#include "dataplane/gateway/fairness/share.h"
#include "dataplane/gateway/node/node_types.h"
#include "dataplane/gateway/relay/route_table.h"
#include "dataplane/gateway/relay/uplink_activity.h"
#include "dataplane/memory/staging_map.h"

namespace weft::gateway {

// What finds the down ring full waits here, in order. A *notice* always does, since nobody would
// repeat it. Records of channels are *held* only within bounds, since their senders keep them.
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
  // Passes the up ring's records to `handle`, until they weigh `budget` or have gone round the
  // ring. Returns their weight, which is the bytes that they took of the ring unless `handle`
  // reweighs.
  template <typename Handle>
  uint64_t Drain(uint64_t budget, Handle handle) {
    const uint64_t start = up_.position();
    weight_origin_ = start;
    RingRecord record;
    while (!broken() && up_.position() - weight_origin_ < budget &&
           up_.position() - start < UplinkLayout::kUpRingBytes) {
      const RingReader::Peeked peeked = up_.Peek(record);
      if (peeked == RingReader::Peeked::kCorrupt) Break("its up ring is corrupt");
      if (peeked != RingReader::Peeked::kRecord) break;
      handle(record);
      up_.Pop(record);
    }
    if (up_.position() != start) {
      up_.Release();
      MayUnblockWriter(start, up_.position()) ? activity_.MarkNews() : activity_.MarkUse();
    }
    return up_.position() - weight_origin_;
  }
  // Adds to the weight of the record that is being drained. It must not become negative.
  void Reweigh(int64_t bytes) { weight_origin_ -= bytes; }

  // Writes a kData or kSignal. Returns false if it would overtake what waits, or there is no room.
  template <typename MakeHeader>
  bool Deliver(UplinkKind kind, MakeHeader make_header, ConstBytes payload) {
    if (!waiting_.empty()) return false;
    if (ring_may_be_short_ && !FitsShortRing(payload.size())) return false;
    if (kind == UplinkKind::kSignal && down_.Unread() >= kRoomForSignals) return false;
    if (!down_.WriteMade(kind, make_header, payload)) return false;
    activity_.MarkNews();
    return true;
  }
  // Whether a record that cannot be delivered may be held. Its flow hears once it is in the ring.
  bool MayHold() const;
  void Hold(UplinkKind kind, const ChannelHeader& header, ConstBytes payload);
  // How many bytes of records may be asked for again now. Half of the ring is left for new ones.
  size_t SpareRoom() const;

  // Writes a notice now, or when there is room.
  void Notify(UplinkKind kind, ConstBytes head = {}, ConstBytes tail = {});
  // Returns true if it wrote any.
  bool WriteWaiting();
  bool has_waiting() const { return !waiting_.empty(); }
  void DropWaiting();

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
  size_t bytes_in_lines = 0;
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
  // Each record may bring a notice, so none is held behind more notices than this.
  static constexpr size_t kNoticeBytesThatStopHolding = 256 * kKiB;
  // What is held is the gateway's own memory, of which no tenant may take much.
  static constexpr size_t kMaxHeldOfDomain = 32 * kMiB;
  static constexpr size_t kMaxHeldOfFabric = 64 * kMiB;

  [[gnu::cold]] bool FitsShortRing(size_t payload_bytes);
  bool Write(UplinkKind kind, ConstBytes head, ConstBytes tail);
  bool WriteHeld(UplinkKind kind, ConstBytes record);
  void CountHeld(int64_t bytes);
  size_t waiting_notice_bytes() const { return waiting_.size_bytes() - held_bytes_; }

  EndpointConfig config_;
  UplinkLayout layout_;
  mutable StagingMap staging_;
  UplinkActivity activity_;
  RouteTable routes_;
  RingReader up_;
  RingWriter down_;
  uint64_t weight_origin_ = 0;
  RecordQueue waiting_;
  size_t held_bytes_ = 0;  // The part of that queue that is not notices.
  size_t commands_ = 0;
  bool ring_may_be_short_ = true;  // ring_pages.h says why a down ring starts short.
  std::string broken_reason_;
};

}  // namespace weft::gateway
