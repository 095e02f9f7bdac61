// Sees the records in endpoints' outboxes to their receivers when the libraries cannot, because a
// program is not polling or has ended. A receiver hears that a program is gone only after it has
// all that the program sent.
//
// A *delivery* is that work for one channel. It asks the receiver's gateway whether the records are
// in the receiver's ring (FlushMessage). That gateway says so (FlushedMessage), or asks for them
// once there is room (ResendMessage).
//
// While a program lives, a delivery starts only when records may have been dropped: on a new
// connection, or at a full line or ring. Records that its library holds back for lack of credit,
// as it may an inject, wait until the program polls or ends.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#include "absl/container/flat_hash_set.h"
#include "dataplane/gateway/node/events.h"
#include "dataplane/gateway/peer/peer_table.h"
#include "dataplane/gateway/relay/room_queue.h"
#include "dataplane/gateway/relay/unacknowledged_records.h"
#include "dataplane/gateway/relay/uplink_table.h"

namespace weft::gateway {

class OutboxDeliveries {
 public:
  OutboxDeliveries(UplinkTable& uplinks, PeerTable& peers, ShareTable& shares, RoomQueue& room,
                   Events& events)
      : uplinks_(uplinks), peers_(peers), shares_(shares), room_(room), events_(events) {}

  // Returns kResourceExhausted while the fabric's programs have left too much undelivered.
  Status CheckRoomForEndpoint(FabricId fabric) const;

  // The endpoint is back after a restart, which may have lost any of its records.
  void OnResumed(Instant now, const Uplink& uplink);
  // The endpoint has a new connection to `peer`, and the one before may have lost its records.
  void OnRouteUp(Instant now, const Uplink& uplink, PeerGateway& peer);
  // Records of `source` for `receiver` were dropped, here or by the peer. `uplink` is that of
  // `source`, or null if it is not being served.
  void Resend(const Uplink* uplink, PeerGateway& peer, EndpointId source, EndpointId receiver);
  // Takes over the outbox of an endpoint that has ended.
  void Inherit(const Uplink& uplink);
  // The endpoint ended while no gateway served it.
  void OnNeverResumed(EndpointId source);

  // Whether `source` has records for `receiver` on that route, or with 0 for anyone there.
  bool Owes(EndpointId source, const PeerGateway& peer, EndpointId receiver = 0) const;
  // The news of an endpoint's end, which says whether all its records are known to have arrived.
  GoneMessage Gone(EndpointId source, EndpointId receiver) const;

  // These take what a peer has sent. The first two are for a destination that has ended.
  void OnRecordForEnded(const PeerGateway& peer, const RecordMessage& message);
  void OnFlushForEnded(const PeerGateway& peer, const FlushMessage& message);
  void OnFlushed(const PeerGateway& peer, const FlushedMessage& message);
  void OnGone(const PeerGateway& peer, const GoneMessage& message);
  void OnRouteUp(Instant now, const PeerGateway& peer);
  void OnRouteFailed(const PeerGateway& peer, const Status& cause);

  void Poll(Instant now) {
    if (now >= due_) [[unlikely]] {
      RunTimers(now);
    }
  }
  Instant NextDeadline() const { return due_; }
  // Whether an ended endpoint has records for a gateway that could take them now.
  bool busy() const;

  // Hands all undelivered records to the next gateway process, those of live endpoints too.
  std::string Save() const;
  // Takes those of this shard's endpoints.
  Status Restore(std::string_view saved);

 private:
  // A delivery is named by the source, the receiver's gateway and the receiver.
  using Key = std::tuple<EndpointId, IpPort, EndpointId>;
  // One sending of the records, which takes as many turns as it needs.
  struct Round {
    OutboxPlace next;
    uint32_t end = 0;
  };
  struct Delivery {
    Delivery(RoomQueue& room, PeerGateway& to, std::string of_domain, SharePtr share,
             FairQueueEntry::Serve serve)
        : peer(to),
          domain(std::move(of_domain)),
          entry(room, to, std::move(share), std::move(serve)) {}

    PeerGateway& peer;  // The delivery holds it, so that it is dialled.
    const std::string domain;
    RoomQueue::Entry entry;
    // The records lie in the outbox of `uplink` or, if that is null, in `records`.
    std::shared_ptr<const Mapping> uplink;
    UnacknowledgedRecords records;
    size_t charge = 0;    // These bytes count against its fabric's bound.
    bool ended = false;   // The source has ended, and the receiver must hear so afterwards.
    bool wanted = false;  // The next turn starts a round, and asks after it.
    std::optional<Round> round;
    // The `end` of the last FlushMessage, whose answer finishes the delivery.
    std::optional<uint32_t> asked_until;
    // What the receiver has acknowledged since the source ended, and so need not be sent again.
    std::optional<uint32_t> acknowledged;
    Duration pause{};
    Instant due = kNever;
  };
  using Deliveries = std::map<Key, Delivery>;

  Delivery& Add(const Key& key, PeerGateway& peer, const std::string& domain);
  Delivery& AddLive(const Uplink& uplink, PeerGateway& peer, EndpointId receiver);
  Deliveries::iterator Find(EndpointId source, const PeerGateway& peer, EndpointId receiver);
  void Charge(Delivery& delivery, size_t bytes);
  Deliveries::iterator Erase(Deliveries::iterator at);
  void EraseAllOf(EndpointId source);
  // Erases it, and tells the receiver if the source has ended.
  Deliveries::iterator Finish(Deliveries::iterator at);
  // Remembers that an endpoint which has ended lost no record.
  void Vouch(EndpointId source);

  void StartAt(Delivery& delivery, Instant due);
  void RunTimers(Instant now);
  // These take a delivery's turn, and return the bytes that they have read.
  uint64_t Serve(Instant now, const Key& key, uint64_t most);
  template <typename Records>
  uint64_t Send(Instant now, const Key& key, Delivery& delivery, const Records& records,
                uint64_t most);
  void Ask(Instant now, const Key& key, Delivery& delivery, uint32_t begin, uint32_t end);

  UplinkTable& uplinks_;
  PeerTable& peers_;
  ShareTable& shares_;
  RoomQueue& room_;
  Events& events_;
  OutboxReader::Buffer buffer_;
  Deliveries deliveries_;
  std::map<FabricId, size_t> charged_;
  Instant due_ = kNever;
  // The endpoints that ended lately and lost nothing. The oldest are forgotten first.
  absl::flat_hash_set<EndpointId> vouched_;
  std::deque<EndpointId> vouched_order_;
};

}  // namespace weft::gateway
