// Carries endpoints' atomics to the gateway that has their target, and executes those that arrive.
#pragma once

#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "dataplane/gateway/bulk/atomic_sessions.h"
#include "dataplane/gateway/bulk/targets.h"
#include "dataplane/gateway/peer/peer_table.h"

namespace weft::gateway {

class AtomicUnit {
 public:
  // The most that follows an AtomicCommand.
  static constexpr size_t kMaxBody = kMaxAtomicRanges * sizeof(RemoteRange) + 2 * kMaxAtomicBytes;

  AtomicUnit(UplinkTable& uplinks, RegionTable& regions, Targets& targets,
             const IpPort& own_address)
      : uplinks_(uplinks), regions_(regions), targets_(targets), own_address_(own_address) {}

  // From an endpoint.
  void Submit(Uplink& uplink, const AtomicCommand& command, ConstBytes body);

  // From a peer.
  void OnRequest(PeerGateway& peer, const AtomicMessage& request, ConstBytes body);
  void OnAnswer(PeerGateway& peer, const AtomicAnswerMessage& answer, ConstBytes values);
  // Asks after the endpoints that have sessions here, in case a kGone was lost.
  void OnRouteUp(PeerGateway& peer);
  void OnRouteDown(PeerGateway& peer);

  AtomicSessions& sessions() { return sessions_; }
  const AtomicSessions& sessions() const { return sessions_; }
  void ForgetLocal(FabricId fabric, EndpointId id) { sessions_.Forget(fabric, {own_address_, id}); }
  // Leaves out those of fabrics that are gone, and of this node's endpoints that are not reserved.
  Status Restore(std::string_view saved, const PeerTable& peers);

 private:
  struct Awaited {
    const PeerGateway* peer = nullptr;
    EndpointId endpoint = 0;
    CommandId command = 0;
  };

  AtomicSessions::Outcome Execute(const PeerGateway& peer, const AtomicMessage& request,
                                  ConstBytes body);

  UplinkTable& uplinks_;
  RegionTable& regions_;
  Targets& targets_;
  const IpPort own_address_;
  AtomicSessions sessions_{AtomicSessions::Limits()};
  RequestId last_job_ = kFirstAtomicRequest;
  absl::flat_hash_map<RequestId, Awaited> awaited_;
};

}  // namespace weft::gateway
