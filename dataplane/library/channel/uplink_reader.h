#pragma once

#include <cstdint>
#include <optional>

#include "dataplane/formats/atomics.h"
#include "dataplane/library/channel/channel.h"
#include "dataplane/library/channel/library_routes.h"
#include "dataplane/library/channel/uplink_writer.h"
#include "dataplane/ring/ring.h"

namespace weft {

// Hears what an endpoint's gateway says.
class UplinkListener : public ChannelListener {
 public:
  // An endpoint that has no channel has spoken. Returns its new channel, or null to ignore it.
  virtual RemoteChannel* OnNewRemotePeer(const IpPort& gateway, EndpointId peer) = 0;
  virtual void OnRouteUp(const LibraryRoute& route) = 0;
  // Reads and writes by this route must fail. Its channels have been told already.
  virtual void OnRouteFailed(const LibraryRoute& route, const Status& cause) = 0;
  virtual void OnCommandResult(const CommandResult& result) = 0;
  virtual void OnAtomicResult(const AtomicResult& result, ConstBytes fetched) = 0;
  // `peer` is null if the notice has overtaken records of its writer.
  virtual void OnEarlyNotice(PeerState* peer, const EarlyNotice& notice) = 0;
  // No gateway holds any of our commands now. `connected` says that a new one is there.
  virtual void OnGatewayChanged(bool connected) = 0;

 protected:
  ~UplinkListener() = default;
};

// The reading half of an endpoint's uplink. It keeps the routes in step with the gateway's notices,
// and hands each channel's records to that channel.
class UplinkReader {
 public:
  static constexpr size_t kBatchRecords = 256;

  UplinkReader(UplinkLayout layout, UplinkWriter& writer, LibraryRoutes& routes)
      : ring_(layout.down_ring()), writer_(writer), routes_(routes) {}

  bool HasRecord() const { return ring_.HasRecord(); }
  uint64_t position() const { return ring_.position(); }
  // Reads up to `most` records, and returns their number.
  size_t Drain(UplinkListener& listener, size_t most = kBatchRecords);
  // Reads all that the gateway has said so far.
  void DrainAll(UplinkListener& listener);

  // Call this at each tick while the gateway is away. Until `deadline` it returns when to look
  // again, and after that it fails the routes that are wanted.
  std::optional<Instant> AwaitGateway(UplinkListener& listener, Instant now, Instant deadline);
  // The gateway has dropped the endpoint.
  void Disconnect(UplinkListener& listener);

 private:
  // Returns whether to go on with the batch.
  bool Dispatch(UplinkListener& listener, const RingRecord& record);
  RemoteChannel* FindOrOpenChannel(UplinkListener& listener, const ChannelHeader& header);
  void OnRouteNotice(UplinkListener& listener, UplinkKind kind, ConstBytes payload);
  void FailRoute(UplinkListener& listener, LibraryRoute& route, const Status& cause);
  void OnGatewayChanged(UplinkListener& listener, bool connected);

  RingReader ring_;
  UplinkWriter& writer_;
  LibraryRoutes& routes_;
  uint32_t gateways_seen_ = 0;
};

}  // namespace weft
