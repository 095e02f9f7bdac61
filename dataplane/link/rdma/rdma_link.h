// The links `efa` (an SRD queue pair) and `verbs` (a UD queue pair). RdmaFabric::OpenLink() makes
// them.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "dataplane/link/link.h"
#include "dataplane/link/rdma/device.h"
#include "dataplane/link/rdma/rail_address.h"
#include "weft/status.h"

namespace weft {

// The way from one link to one queue pair of a peer. Make one for each connection. Any thread may
// drop it, which also stops the resending of what the peer was not ready for.
class LinkRoute {
 public:
  virtual ~LinkRoute() = default;

  // For Link::Send() and Link::MaxDatagramSize(), for as long as the route is held.
  virtual LinkAddress address() const = 0;
};

struct LinkEvent {
  enum class Kind : uint8_t {
    kRouteFailed,       // Datagrams on `route` may be lost, and it takes no more.
    kQueuePairFailed,   // Every route made so far has failed, and a rebuild has begun.
    kQueuePairRebuilt,  // local_address() has its new value.
  };

  Kind kind = Kind::kRouteFailed;
  std::shared_ptr<LinkRoute> route;
  // The likely cause. kPeerGone: its queue pair no longer exists. kPeerUnreachable: it is silent.
  Status cause;
};

// Receive() also retires sends, resends and finishes rebuilds, so call it on every pass. A
// completion does not give the sender's qkey, so IncomingBurst::from leads nowhere: sends to it are
// kBlocked, as are those to a route that is paused or has failed.
class RdmaLink : public Link {
 public:
  // Any thread may call the functions of this group.
  virtual const RdmaDevice& device() const = 0;
  virtual uint32_t receive_buffers() const = 0;
  // What a peer passes to Connect(). Fails during a rebuild.
  virtual Result<RailAddress> local_address() const = 0;
  // During a rebuild, this is still the old one.
  virtual RailAddress last_address() const = 0;
  // It blocks, so the poller must not call it.
  virtual Result<std::shared_ptr<LinkRoute>> Connect(const RailAddress& peer) = 0;

  // The owner looks for events after each Receive().
  bool has_events() const { return !events_.empty(); }
  std::vector<LinkEvent> TakeEvents() { return std::exchange(events_, {}); }

  // Without it, a device that has no completion events lets the owner sleep on.
  bool expects_traffic = true;

 protected:
  std::vector<LinkEvent> events_;  // At most one for each route, and two for the queue pair.
};

}  // namespace weft
