// Reads, writes and atomics: checking the program's calls, the three ways to reach a target (by a
// mapping, by the gateways, by a request to the peer's library), grants, and serving requests.
//
// May use: api/include, dataplane/base, dataplane/formats, dataplane/library/buffers,
// dataplane/library/channel, dataplane/library/core, dataplane/library/messages,
// dataplane/library/mover, dataplane/memory.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "dataplane/library/channel/library_routes.h"
#include "dataplane/library/core/operations.h"
#include "dataplane/library/core/ordering.h"
#include "dataplane/library/core/peers.h"
#include "dataplane/library/core/permits.h"
#include "dataplane/library/core/reports.h"

namespace weft {

// A weft::Target with its handles opened up, and the counter of the options' trigger.
struct RmaTarget {
  const std::shared_ptr<const RegionHandle>* region = nullptr;
  Peer peer;
  std::span<const RemoteRange> ranges;
  bool is_list = false;            // If false, the one range is as long as the operation.
  const Stride* stride = nullptr;  // If set, it takes the place of the one range, but for the key.
  Counter* trigger = nullptr;
};

// Checks the program's reads, writes and atomics, chooses their way, and makes their operations.
// An error changes nothing.
class RmaCalls {
 public:
  RmaCalls(const EndpointSettings& settings, const Bindings& bindings, const Permits& permits,
           Operations& operations, Peers& peers, Ordering& ordering, Reports& reports,
           LibraryRoutes& routes)
      : own_address_(settings.address),
        endpoint_name_(settings.name),
        bindings_(bindings),
        permits_(permits),
        operations_(operations),
        peers_(peers),
        ordering_(ordering),
        reports_(reports),
        routes_(routes) {}

  // The quick path, which reads or writes one range of a mapped region with no Op. It declines
  // whatever is unusual or wrong.
  bool TryCopyAtOnce(Operation operation, const RmaTarget& target, MutableBytes buffer,
                     const RmaOptions& options);

  template <typename Void>
  Result<Op*> ReadOrWrite(Operation operation, const RmaTarget& target,
                          const BasicBuffers<Void>& buffers, const RmaOptions& options);
  Result<Op*> Atomic(const RmaTarget& target, const AtomicRequest& request,
                     const RmaOptions& options);

 private:
  Status Check(Operation operation, const RmaTarget& target, uint64_t size, AtomicSpec spec,
               const RmaOptions& options);
  LibraryRoute* RouteTo(const RegionHandle* region, const PeerState* peer);
  // Makes all of the operation but its local buffers.
  Result<Op*> Make(Operation operation, const RmaTarget& target, uint64_t size, AtomicSpec spec,
                   const RmaOptions& options);

  const EndpointAddress own_address_;
  const std::string_view endpoint_name_;
  const Bindings& bindings_;
  const Permits& permits_;
  Operations& operations_;
  Peers& peers_;
  Ordering& ordering_;
  Reports& reports_;
  LibraryRoutes& routes_;
};

// Copies an atomic's operands and compare values into its operation, unless that has been done.
void GatherInputs(OpRma& rma);

}  // namespace weft
