// Sees the records in endpoints' outboxes to their receivers when the libraries cannot: because a
// program is not polling, or has ended. A receiver hears that such a program is gone only after it
// has all that the program sent.
//
// A delivery asks the receiver's gateway whether the records are in the receiver's ring (kFlush).
// That gateway says so (kFlushed), or asks for them once there is room (kResend).
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>

#include "absl/container/flat_hash_set.h"
#include "dataplane/gateway/node/events.h"
#include "dataplane/gateway/peer/peer_table.h"
#include "dataplane/gateway/relay/unacknowledged_records.h"
#include "dataplane/gateway/relay/uplink_table.h"

namespace weft::gateway {

class OutboxDeliveries {
 public:
  OutboxDeliveries(UplinkTable& uplinks, PeerTable& peers, ShareTable& shares, Events& events,
                   const Instant& now)
      : uplinks_(uplinks), peers_(peers), shares_(shares), events_(events), now_(now) {}

  // kResourceExhausted while the fabric's programs have left too much undelivered.
  Status CheckRoomForEndpoint(FabricId fabric) const;

  // The endpoint is back after a restart, which may have lost any of its records.
  void OnResumed(const Uplink& uplink);
  // So may the connection before this one.
  void OnRouteUp(const Uplink& uplink, PeerGateway& peer);
  // Records of the endpoint for `receiver` were left out, here or by the peer.
  void Resend(const Uplink* uplink, PeerGateway& peer, EndpointId source, EndpointId receiver);
  // The endpoint has ended. Takes its outbox over.
  void Inherit(const Uplink& uplink);
  // The endpoint ended while no gateway served it.
  void OnNeverResumed(EndpointId source);

  // Whether `source` has records for `receiver` at that gateway, or with 0 for anyone there.
  bool Owes(EndpointId source, const PeerGateway& peer, EndpointId receiver = 0) const;
  // The news of an endpoint's end, which says whether all its records are known to have arrived.
  ChannelMessage Gone(EndpointId source, EndpointId receiver) const;

  // From a peer. True if the message is for an ended endpoint that must not be called gone yet.
  bool Intercept(const PeerGateway& peer, const ChannelMessage& message);
  void OnFlushed(const PeerGateway& peer, const ChannelMessage& message);
  void OnGone(const PeerGateway& peer, const ChannelMessage& message);
  void OnRouteUp(const PeerGateway& peer);
  void OnRouteFailed(const PeerGateway& peer, const Status& cause);

  void Poll() {
    if (now_ >= due_) [[unlikely]] {
      RunTimers();
    }
  }
  Instant NextDeadline() const { return due_; }
  // Whether an ended endpoint has records for a gateway that could take them now.
  bool busy() const;

  // Hands all undelivered records to the next gateway process, those of live endpoints too.
  std::string Save() const;
  Status Restore(std::string_view saved);

 private:
  // The source, the receiver's gateway and the receiver.
  using Key = std::tuple<EndpointId, IpPort, EndpointId>;
  struct Delivery {
    Delivery(PeerGateway& to, std::string of_domain, SharePtr share)
        : peer(to), domain(std::move(of_domain)), queue_entry(std::move(share)) {}

    PeerGateway& peer;  // Held.
    const std::string domain;
    FairQueueEntry queue_entry;
    std::shared_ptr<const Mapping> uplink;  // Has the records. If null, `records` has.
    UnacknowledgedRecords records;
    size_t charge = 0;  // Against its fabric's bound.
    bool ended = false;
    bool wanted = false;                   // The next turn sends the records before it asks.
    std::optional<uint32_t> asked_until;   // Of the question whose answer ends it.
    std::optional<uint32_t> acknowledged;  // By the receiver, since the source ended.
    Duration pause{};
    Instant due = kNever;
  };
  using Deliveries = std::map<Key, Delivery>;

  Delivery& Add(const Key& key, PeerGateway& peer, const std::string& domain);
  Delivery& AddLive(const Uplink& uplink, PeerGateway& peer, EndpointId receiver);
  Deliveries::iterator Find(const PeerGateway& peer, const ChannelMessage& message);
  void Charge(Delivery& delivery, size_t bytes);
  Deliveries::iterator Erase(Deliveries::iterator at);
  void EraseAllOf(EndpointId source);
  // Erases it, and tells the receiver if the source has ended.
  Deliveries::iterator Finish(Deliveries::iterator at);
  void Vouch(EndpointId source);

  void Start(Delivery& delivery) { shares_.sent().Add(delivery.queue_entry); }
  void StartAfter(Delivery& delivery, Duration pause);
  void RunTimers();
  // A delivery's turn. Returns the bytes sent.
  uint64_t Serve(Key key);
  uint64_t Send(const Key& key, Delivery& delivery, const UnacknowledgedRecords& records);

  UplinkTable& uplinks_;
  PeerTable& peers_;
  ShareTable& shares_;
  Events& events_;
  const Instant& now_;
  Deliveries deliveries_;
  std::map<FabricId, size_t> charged_;
  Instant due_ = kNever;
  // The endpoints that ended lately and lost nothing, and their order.
  absl::flat_hash_set<EndpointId> vouched_;
  std::deque<EndpointId> vouched_order_;
};

}  // namespace weft::gateway
