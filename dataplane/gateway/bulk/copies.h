// Takes copies from endpoints, the service and peers, starts them, and ends each exactly once.
//
// The gateway that has the destination always moves the bytes. So an endpoint's write to another
// node goes one of two ways, and both are answered by a ResultMessage, which OnResult takes:
//
//   short   Write sends the bytes in a message, and the peer's OnWrite stores them.
//   long    Push asks the peer to pull them, and the peer's OnPush starts that pull.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "dataplane/gateway/bulk/landed_writes.h"
#include "dataplane/gateway/bulk/leases.h"
#include "dataplane/gateway/bulk/pull_method.h"
#include "dataplane/gateway/bulk/pulls_by_read.h"
#include "dataplane/gateway/peer/peer_table.h"

namespace weft::gateway {

class Copies final : public PullMethod::Owner, public PullPacer::Owner {
 public:
  // A pull goes by the first of these that suits it, and one must.
  using Methods = std::array<PullMethod*, 3>;
  // Called on the poller thread.
  using Done = std::function<void(Status)>;

  Copies(CopyTable& table, RangeResolver& ranges, RegionTable& regions, UplinkTable& uplinks,
         PeerTable& peers, IncomingLists& lists, Leases& leases, PullPacer& pacer,
         BulkStatistics& statistics, PullsByRead& by_read, const Methods& methods)
      : table_(table),
        ranges_(ranges),
        regions_(regions),
        uplinks_(uplinks),
        peers_(peers),
        lists_(lists),
        leases_(leases),
        pacer_(pacer),
        statistics_(statistics),
        by_read_(by_read),
        methods_(methods),
        landed_writes_(uplinks) {}

  // An endpoint's commands.
  // False if `body` does not have the command's strides, or has too many bytes.
  bool Write(Uplink& uplink, const WriteCommand& command, ConstBytes body);
  void Push(Uplink& uplink, const CopyCommand& command, ConstBytes tail);
  void Pull(Uplink& uplink, const CopyCommand& command);
  void Cancel(Instant now, Uplink& uplink, CommandId id);
  // Ends the peers' pushes into those grants of the endpoint that no longer hold.
  void EndPushesIntoWithdrawnGrants(EndpointId grantor);
  // Ends the endpoint's commands, and all pushes into its grants.
  void Retire(const Uplink& uplink);

  // The service's requests. A transfer waits for its peer to be dialled.
  RequestId Transfer(PeerGateway& peer, const RegionCopy& transfer, Done done);
  void Cancel(Instant now, RequestId id);
  void FailAll(const Status& cause);

  // A peer's messages.
  void OnWrite(PeerGateway& peer, const WriteMessage& message, ConstBytes body);
  void OnPush(PeerGateway& peer, const PushMessage& message, ConstBytes tail);
  void OnCancel(const PeerGateway& peer, const CancelMessage& message);
  void OnResult(const PeerGateway& peer, const ResultMessage& message);
  void OnPulled(const PeerGateway& peer, const PulledMessage& message);

  void OnRouteUp(const PeerGateway& peer);
  // `cause` is ok if the peer is being dialled again.
  void OnRouteDown(const PeerGateway& peer, const Status& cause);

  // Ends the cancelled copies whose peers have not answered in time. Returns the work done.
  size_t Poll(Instant now) { return cancel_deadlines_.empty() ? 0 : EndOverdueCancels(now); }
  Instant NextDeadline() const {
    return cancel_deadlines_.empty() ? kNever : cancel_deadlines_.front().first;
  }

 private:
  void OnPullEnded(RequestId id, ErrorCode error) override;
  void ResumePull(RequestId pull) override;
  void RequestTurn(RequestId pull, uint64_t bytes) override;

  void SubmitCommand(Copy::Kind kind, Uplink& uplink, const CopyCommand& command,
                     const std::optional<EarlyNotice>& notice);
  ErrorCode Store(const PeerGateway& peer, const WriteMessage& message, ConstBytes body);
  Copy& Add(Copy copy);
  void Start(Copy& copy);
  const SharePtr& PayerOf(const Copy& copy, const CheckedRange& local);
  // Every copy ends here. The service is given `cause`, if there is one, in place of `error`.
  void End(RequestId id, ErrorCode error, const Status& cause = {});
  void Count(const Copy& copy, ErrorCode error);
  // Makes a report that can be given later, when the endpoint or the route may have gone.
  std::function<void()> DeferredReport(const Copy& copy, ErrorCode error, const Status& cause);
  size_t EndOverdueCancels(Instant now);

  CopyTable& table_;
  RangeResolver& ranges_;
  RegionTable& regions_;
  UplinkTable& uplinks_;
  PeerTable& peers_;
  IncomingLists& lists_;
  Leases& leases_;
  PullPacer& pacer_;
  BulkStatistics& statistics_;
  PullsByRead& by_read_;
  const Methods methods_;
  LandedWrites landed_writes_;
  RangeList written_;  // The ranges of the short write at hand. It is here to keep its room.
  absl::flat_hash_map<RequestId, Done> callbacks_;
  std::deque<std::pair<Instant, RequestId>> cancel_deadlines_;
};

}  // namespace weft::gateway
