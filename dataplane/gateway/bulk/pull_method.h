// A way of moving the bytes of a pull. There are three: by RDMA read, by sends, and within the
// node.
#pragma once

#include "dataplane/gateway/bulk/copy.h"
#include "dataplane/gateway/fairness/pull_pacer.h"
#include "dataplane/gateway/node/pins.h"
#include "dataplane/gateway/node/region_table.h"
#include "dataplane/gateway/peer/peer_gateway.h"

namespace weft::gateway {

class PullMethod {
 public:
  class Owner {
   public:
    // Called once for each pull that started and was not aborted, when nothing writes its
    // destination any more.
    virtual void OnPullEnded(RequestId id, ErrorCode error) = 0;

   protected:
    ~Owner() = default;
  };

  virtual bool Suits(const Copy& pull) const = 0;
  // Makes itself the pull's `method`. False if it has too many pulls to take another.
  [[nodiscard]] virtual bool Start(Copy& pull, const CheckedRange& destination) = 0;
  // Goes on with a pull that the PullPacer had held back.
  virtual void Resume(const Copy& pull) = 0;
  // The peer has answered a ping that followed the pull's list.
  virtual void OnListArrived(const Copy& /*pull*/) {}
  // Stops a pull that has left the table, and keeps `pending` until nothing writes its destination.
  virtual void Abort(const Copy& pull, const Pending& pending) = 0;

 protected:
  ~PullMethod() = default;
};

// Describes a pull from another node to the PullPacer.
inline PacedPull AsPacedPull(const Copy& pull) {
  return {pull.id(),
          pull.peer,
          pull.peer->reads() != nullptr,
          pull.share,
          pull.length(),
          pull.peer->bulk_in_path(),
          pull.peer->is_on_node()};
}

}  // namespace weft::gateway
