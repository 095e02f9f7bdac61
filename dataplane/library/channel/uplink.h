#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>

#include "dataplane/formats/uplink_layout.h"
#include "dataplane/library/channel/credit_pool.h"
#include "dataplane/library/channel/outbox.h"
#include "dataplane/library/channel/remote_channel.h"
#include "dataplane/library/channel/route.h"
#include "dataplane/library/mover/gateway_atomics.h"
#include "dataplane/library/mover/gateway_copies.h"
#include "dataplane/library/mover/staging.h"
#include "dataplane/ring/doorbell.h"
#include "dataplane/ring/ring.h"

namespace weft {

inline Status TooManyRoutes() {
  return {ErrorCode::kResourceExhausted,
          "an endpoint talks to " + std::to_string(kMaxRoutes) + " gateways at most"};
}

class UplinkEvents : public CopierEvents, public AtomicEvents {
 public:
  // An endpoint that has no channel spoke. Returns its new one, or null to ignore it.
  virtual RemoteChannel* OnNewRemotePeer(const IpPort& gateway, EndpointId peer) = 0;
  // Reads and writes by this route must fail. Its channels have been told.
  virtual void OnRouteFailed(const LibraryRoute& route, const Status& cause) = 0;

 protected:
  ~UplinkEvents() = default;
};

// The library's end of an endpoint's rings to its gateway: keeps the routes, and hands what comes
// down to the channels and the copier.
class Uplink {
 public:
  Uplink(UplinkEvents& events, UplinkLayout layout, int memory_fd, int doorbell,
         std::string endpoint_name);

  bool HasWork() const {
    return down_.HasRecord() || !behind_.empty() || !to_request_.empty() || copier_.has_work() ||
           atomics_.has_work();
  }
  static constexpr size_t kBatchRecords = 256;
  // Reads up to `most` records, and returns the amount of work done.
  size_t Poll(size_t most = kBatchRecords);
  // The half of Poll that writes to the gateway. It calls nothing in the engine.
  size_t Submit();
  // Runs timers. `gateway_deadline` is the mailbox's, read just before. Returns when next due.
  Instant Tick(Instant now, Instant gateway_deadline);

  // Reads all that the gateway has said so far.
  void CatchUp();
  // The gateway has dropped the endpoint.
  void Disconnect();

  // Null once there are kMaxRoutes.
  LibraryRoute* RouteTo(const IpPort& gateway);
  // Asks for the route unless it is up or on its way.
  void Open(LibraryRoute& route);

  // For channels.
  void Schedule(RemoteChannel& channel) { behind_.Include(channel); }
  void Forget(RemoteChannel& channel) {
    behind_.Exclude(channel);
    if (last_channel_ == &channel) last_channel_ = nullptr;
  }
  RingWriter& ring() { return up_; }
  const Doorbell& doorbell() const { return doorbell_; }
  Outbox& outbox() { return outbox_; }
  Staging& staging() { return staging_; }
  LoanSlots& offers() { return offers_; }
  GatewayCopies& copier() { return copier_; }
  GatewayAtomics& atomics() { return atomics_; }
  CreditPool& credits() { return credits_; }
  const std::string& endpoint_name() const { return endpoint_name_; }

  EndpointCounters& counters() const { return layout_.counters(); }
  SleepFlag& sleep_flag() const { return layout_.header().library_sleep_flag; }

 private:
  size_t Drain(size_t most = kBatchRecords);
  bool Dispatch(const RingRecord& record);
  RemoteChannel* ChannelOf(const ChannelHeader& header, bool create);
  void OnRouteNotice(UplinkKind kind, ConstBytes payload);
  void OnGatewayChanged(bool connected);
  void SetDown(LibraryRoute& route);
  void Fail(LibraryRoute& route, const Status& cause);

  RingReader down_;
  RingWriter up_;
  Doorbell doorbell_;
  List<RemoteChannel, &RemoteChannel::links> behind_;
  List<LibraryRoute, &LibraryRoute::request_links> to_request_;
  RemoteChannel* last_channel_ = nullptr;  // That a record came for.

  UplinkEvents& events_;
  const UplinkLayout layout_;
  const int memory_fd_;
  const std::string endpoint_name_;
  Outbox outbox_;
  Staging staging_;
  LoanSlots offers_;
  GatewayCopies copier_;
  GatewayAtomics atomics_;
  CreditPool credits_;
  std::map<IpPort, LibraryRoute> routes_;
  std::unordered_map<RouteId, LibraryRoute*> routes_up_;
  bool connected_ = false;
  uint32_t hellos_ = 0;
};

}  // namespace weft
