// Pulls whose source is with this shard too. The poller copies them a piece at a time, and domains
// take turns at that.
#pragma once

#include <deque>
#include <map>

#include "dataplane/gateway/bulk/pull_method.h"
#include "dataplane/gateway/bulk/pull_sources.h"

namespace weft::gateway {

class PullsWithinNode final : public PullMethod {
 public:
  PullsWithinNode(CopyTable& copies, RangeResolver& ranges, RegionTable& regions,
                  PullSources& sources, FairQueue& queue, Owner& owner)
      : copies_(copies),
        ranges_(ranges),
        regions_(regions),
        sources_(sources),
        queue_(queue),
        owner_(owner) {}

  bool Suits(const Copy& pull) const override { return pull.peer->is_loopback(); }
  bool Start(Copy& pull, const CheckedRange& destination) override;
  // The PullPacer never holds these pulls back, and a turn skips one that has left the table.
  void Resume(const Copy& /*pull*/) override {}
  void Abort(const Copy& /*pull*/, const Pending& /*pending*/) override {}

 private:
  struct LocalPull {
    RequestId id = 0;
    // A *stretch* is unbroken at both ends. All before the one at `position` have been copied, and
    // `copied` bytes of that one.
    uint64_t position = 0;
    uint64_t copied = 0;
  };
  struct DomainPulls {
    explicit DomainPulls(const SharePtr& domain) : queue_entry(domain) {}

    FairQueueEntry queue_entry;
    std::deque<LocalPull> waiting;
  };

  uint64_t Serve(Instant now, DomainPulls& domain, uint64_t most);
  // Copies for about as long as `most` bytes take, and returns what that cost. It may end the pull.
  uint64_t Advance(const Copy& pull, LocalPull& progress, uint64_t most);
  // Copies `size` more bytes of a stretch of `length`, of which `copied` are done.
  ErrorCode CopyStretch(const CheckedRange& to, const CheckedRange& from, uint64_t length,
                        uint64_t copied, uint64_t size);

  CopyTable& copies_;
  RangeResolver& ranges_;
  RegionTable& regions_;
  PullSources& sources_;
  FairQueue& queue_;
  Owner& owner_;
  std::map<const Share*, DomainPulls> by_domain_;
};

}  // namespace weft::gateway
