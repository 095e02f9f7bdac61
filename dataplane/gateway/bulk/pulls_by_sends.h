// Pulls whose bytes the source sends in datagrams. The connection asks for them and repairs losses,
// and this checks the destination and writes each run of bytes as it arrives.
#pragma once

#include "absl/container/flat_hash_set.h"
#include "dataplane/gateway/bulk/pull_method.h"
#include "dataplane/gateway/bulk/range_resolver.h"
#include "dataplane/gateway/node/sibling_pulls.h"
#include "dataplane/transport/connection_types.h"

namespace weft::gateway {

class PullsBySends final : public PullMethod {
 public:
  PullsBySends(CopyTable& copies, RangeResolver& ranges, RegionTable& regions, PullPacer& pacer,
               SiblingPulls& sibling_pulls, Owner& owner)
      : copies_(copies),
        ranges_(ranges),
        regions_(regions),
        pacer_(pacer),
        sibling_pulls_(sibling_pulls),
        owner_(owner) {}

  bool Suits(const Copy& pull) const override { return !pull.peer->is_loopback(); }
  bool Start(Copy& pull, const CheckedRange& destination) override;
  void Resume(const Copy& pull) override { pull.peer->ResumePull(pull.id()); }
  void OnListArrived(const Copy& pull) override;
  void Abort(const Copy& pull, const Pending& pending) override;

  // The connection calls these three, as ConnectionHandler describes.
  uint64_t AllowPull(Instant now, RequestId id, uint64_t wanted, uint64_t rest);
  ErrorCode OnPullData(RequestId id, const PullData& data);
  void OnPullDone(RequestId id, ErrorCode error);

 private:
  // Takes back what the source was told of the pull: its list, or where it writes.
  void Release(const Copy& pull);

  CopyTable& copies_;
  RangeResolver& ranges_;
  RegionTable& regions_;
  PullPacer& pacer_;
  SiblingPulls& sibling_pulls_;
  Owner& owner_;
  // Pulls whose lists wait in the backlog, which their slices would overtake.
  absl::flat_hash_set<RequestId> awaiting_list_;
};

}  // namespace weft::gateway
