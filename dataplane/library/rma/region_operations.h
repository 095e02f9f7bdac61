#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "dataplane/library/core/endings.h"
#include "dataplane/library/core/ordering.h"
#include "dataplane/library/core/peers.h"
#include "dataplane/library/mover/gateway_atomics.h"
#include "dataplane/library/mover/gateway_copies.h"
#include "dataplane/library/rma/copy_plan.h"
#include "dataplane/library/rma/requests.h"

namespace weft {

// Explains an error that a gateway answered, about a grant or else about a region.
Status GatewayFailure(ErrorCode code, bool grant);

// Carries out reads, writes and atomics on regions and grants, which need nothing of their owner.
// If a peer must hear of one, it then goes on as a notice.
class RegionOperations {
 public:
  RegionOperations(const Peers& peers, Ordering& ordering, Endings& endings, Requests& requests,
                   GatewayCopies& copies, GatewayAtomics& atomics)
      : peers_(peers),
        ordering_(ordering),
        endings_(endings),
        requests_(requests),
        copies_(copies),
        atomics_(atomics) {}

  void ApplyToMapping(Op& op);

  void StartAtGateway(Op& op);
  void OnCopied(Op& op, const CopyRequest& copy, ErrorCode error);
  // `fetched` is as long as the gateway made it.
  void OnAtomicDone(Op& op, ErrorCode error, ConstBytes fetched);

 private:
  // Returns the endpoint whose grant the operation names, or 0 if it names a region.
  EndpointId GrantorOf(const Op& op) const;
  void StartProbes(Op& op);
  void StartCopies(Op& op);
  // All that the operation's copies have in common.
  CopyRequest CopyFor(Op& op) const;
  // What lets the target's gateway tell the peer of a write, if that may be done.
  std::optional<EarlyNotice> EarlyNoticeOf(const Op& op) const;
  void AskForGeneration(Op& op);
  void OnTookEffect(Op& op);

  const Peers& peers_;
  Ordering& ordering_;
  Endings& endings_;
  Requests& requests_;
  GatewayCopies& copies_;
  GatewayAtomics& atomics_;
  CopyPlan plan_;
};

}  // namespace weft
