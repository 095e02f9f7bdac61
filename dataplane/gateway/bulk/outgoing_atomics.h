// Carries endpoints' atomics to the gateway that has their target, and brings the answers back.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "dataplane/formats/gateway_messages.h"
#include "dataplane/gateway/peer/peer_gateway.h"
#include "dataplane/gateway/relay/uplink_table.h"

namespace weft::gateway {

class OutgoingAtomics {
 public:
  // The most bytes that may follow an AtomicCommand.
  static constexpr size_t kMaxBody = kMaxAtomicRanges * sizeof(RemoteRange) + 2 * kMaxAtomicBytes;

  explicit OutgoingAtomics(UplinkTable& uplinks) : uplinks_(uplinks) {}

  void Submit(Uplink& uplink, const AtomicCommand& command, ConstBytes body);
  void OnAnswer(PeerGateway& peer, const AtomicAnswerMessage& answer, ConstBytes values);
  // Answers the peer's atomics with kTryAgain, on which their libraries repeat them.
  void OnRouteDown(PeerGateway& peer);

 private:
  struct Awaited {
    const PeerGateway* peer = nullptr;
    EndpointId endpoint = 0;
    CommandId command = 0;
  };

  UplinkTable& uplinks_;
  RequestId last_request_ = kFirstAtomicRequest;
  absl::flat_hash_map<RequestId, Awaited> awaited_;
};

}  // namespace weft::gateway
