// Executes copies: endpoints' commands, the service's transfers and pings, and peers' pushes.
//
// All bulk is pulled by the gateway that has the destination, so a push asks the peer to pull.
// What the poller copies or sends is looked up again for every piece, so a fence or a removal need
// not wait for it. They wait only for RDMA reads: the Lender's leases and the Reader's pieces.
//
// copier_requests.cc takes requests in, copier.cc sees jobs from start to end, and copier_memory.cc
// finds and moves their bytes.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "dataplane/formats/gateway_messages.h"
#include "dataplane/gateway/bulk/lender.h"
#include "dataplane/gateway/bulk/reader.h"
#include "dataplane/gateway/bulk/targets.h"
#include "dataplane/gateway/fairness/pull_pacer.h"
#include "dataplane/gateway/node/region_table.h"
#include "dataplane/gateway/peer/peer_gateway.h"
#include "dataplane/gateway/relay/uplink_table.h"

namespace weft::gateway {

class Copier final : public Lender::Sources, public Reader::Destinations {
 public:
  // Called on the poller thread. The reply is that of a ping.
  using Done = std::function<void(Status, PingReply)>;

  Copier(UplinkTable& uplinks, RegionTable& regions, Targets& targets, PeerTable& peers,
         Lender& lender, Reader& reader, PullPacer& pacer, FairQueue& local_queue)
      : uplinks_(uplinks),
        regions_(regions),
        targets_(targets),
        peers_(peers),
        lender_(lender),
        reader_(reader),
        pacer_(pacer),
        local_queue_(local_queue) {}

  // From an endpoint.
  void Pull(Uplink& uplink, const CopyCommand& command);
  void Push(Uplink& uplink, const CopyCommand& command);
  void Write(Uplink& uplink, const WriteCommand& command, ConstBytes bytes);
  void Cancel(Instant now, Uplink& uplink, CommandId id);
  void Fence(Uplink& uplink, CommandId id);
  // Ends its commands, and pushes into its grants, at once.
  void Retire(const Uplink& uplink);

  // From the service.
  RequestId Transfer(PeerGateway& peer, const RegionCopy& copy, Done done);
  RequestId Ping(PeerGateway& peer, Done done);
  void Cancel(Instant now, RequestId id);
  void FailAll(const Status& cause);
  void ForgetCounts(FabricId fabric);
  std::vector<TransferStats> transfer_stats() const;

  // From a peer.
  void OnWrite(PeerGateway& peer, const WriteMessage& message, ConstBytes bytes);
  void OnPush(PeerGateway& peer, const PushMessage& message);
  void OnCancel(const PeerGateway& peer, const CancelMessage& message);
  static void OnPing(PeerGateway& peer, const PingMessage& message);
  void OnResult(const PeerGateway& peer, const ResultMessage& message);
  void OnPulled(const PeerGateway& peer, const PulledMessage& message);
  ErrorCode OnPullData(RequestId id, const PullData& data);
  void OnPullDone(RequestId id, ErrorCode error);
  Memory ResolveSource(const PeerGateway& peer, const PullSource& source);
  void OnSourceRead(const PeerGateway& peer, const PullSource& source, uint64_t bytes) override;
  Exposure Expose(const PeerGateway& peer, const PullSource& source) override;
  // That of the domain whose memory it is, or null.
  SharePtr ShareOfSource(const PeerGateway& peer, const PullSource& source);
  ErrorCode CheckDestination(RequestId id) override;
  uint64_t AllowPull(RequestId id, uint64_t wanted, uint64_t rest) override;
  void OnBytesSettled(RequestId id, uint64_t bytes) override { pacer_.OnSettled(id, bytes); }
  void OnReadDone(RequestId id, ErrorCode error) override;

  void OnRouteUp(const PeerGateway& peer);
  void OnRouteDown(const PeerGateway& peer);
  void OnRouteFailed(const PeerGateway& peer, const Status& cause);

  // Runs the timers. Returns the work done.
  size_t Poll(Instant now);
  Instant NextDeadline() const;

 private:
  struct Job {
    enum class Kind : uint8_t { kPull, kPush, kWrite, kPing };
    enum class Origin : uint8_t { kEndpoint, kService, kPeer };

    // Whose numbering `request` belongs to. Null for the service.
    const void* requester() const {
      return origin == Origin::kPeer ? static_cast<const void*>(peer) : uplink;
    }

    bool reads_grant() const {
      return kind == Kind::kPull && remote.name[0] != kRegionSource &&
             remote.name[0] != kPushSource && IsGrantKey(remote.name[1]);
    }

    Kind kind = Kind::kPull;
    Origin origin = Origin::kEndpoint;
    bool is_transfer = false;
    bool started = false;  // Only the service's jobs wait for a route.
    bool cancelled = false;
    bool confirming = false;  // A read of a grant has its bytes, and asks if the grant still holds.
    PeerGateway* peer = nullptr;
    Uplink* uplink = nullptr;
    uint64_t request = 0;    // The CommandId, or the peer's RequestId.
    EndpointId grantor = 0;  // Of a peer's push: whose grant `local_key` is, if anyone's.
    uint64_t local_key = 0;
    uint64_t local_offset = 0;
    PullSource remote;
    SharePtr share;  // Of a pull or a push, once it has started: the domain that it counts against.
    uint64_t copied = 0;  // Within the node.
    Instant sent_at;      // Of a ping.
  };
  // One domain's copies within the node.
  struct LocalLane {
    explicit LocalLane(const SharePtr& domain) : queue_entry(domain) {}

    FairQueueEntry queue_entry;
    std::deque<RequestId> pulls;
  };
  using Request = std::pair<const void*, uint64_t>;
  using CountKey = std::tuple<FabricId, std::string, Operation, Transport>;

  // The error, if a peer may report it, or else kProtocolError.
  static ErrorCode Vetted(ErrorCode error);
  static void Answer(PeerGateway& peer, RequestId job, ErrorCode error);
  // Answers the command itself if its route is stale, and then returns null.
  static PeerGateway* Admit(Uplink& uplink, CommandId id, RouteId route);
  void SubmitCommand(Job::Kind kind, Uplink& uplink, const CopyCommand& command);
  RequestId Add(const Job& job);
  RequestId SubmitForService(const Job& job, Done done);
  void Start(RequestId id);
  ErrorCode Launch(RequestId id, Job& job);
  // Stops the job's work, without waiting for the peer, and finishes it.
  void Abort(RequestId id, ErrorCode error);
  void Finish(RequestId id, ErrorCode error, const Status& cause = {});
  void Report(RequestId id, const Job& job, ErrorCode error, const Status& cause);
  // Makes the report once no device touches the job's memory any more.
  void ReportAfterReads(RequestId id, const Job& job, std::function<void()> report);
  void FinishCommand(EndpointId endpoint, CommandId id, ErrorCode error);

  Job* Find(RequestId id);
  RequestId FindRequest(const void* requester, uint64_t request) const;
  // In the order in which they were added.
  std::vector<RequestId> JobsWhere(const std::function<bool(const Job&)>& matches) const;
  Memory LocalMemory(const Job& job, uint64_t offset, uint64_t length);
  // The endpoint whose offer or grant it is, or null.
  Uplink* OwnerOf(const PeerGateway& peer, const PullSource& source);
  const SharePtr& PayerOf(const Job& job, const Memory& local);
  void QueueLocalPull(RequestId id, const SharePtr& domain);
  uint64_t ServeLocalLane(LocalLane& lane, uint64_t most);
  size_t CopyLocalPiece(RequestId id, size_t most);
  void CountPush(const Job& job, ErrorCode error);
  void Count(const PeerGateway& peer, const Memory& memory, Operation operation, uint64_t bytes);

  UplinkTable& uplinks_;
  RegionTable& regions_;
  Targets& targets_;
  PeerTable& peers_;
  Lender& lender_;
  Reader& reader_;
  PullPacer& pacer_;
  FairQueue& local_queue_;
  RequestId last_job_ = 0;
  absl::flat_hash_map<RequestId, Job> jobs_;
  absl::flat_hash_map<Request, RequestId> by_request_;
  absl::flat_hash_map<RequestId, Done> callbacks_;
  std::map<const Share*, LocalLane> local_lanes_;
  std::deque<std::pair<Instant, RequestId>> cancel_deadlines_;
  std::map<CountKey, TransferStats> counts_;
};

}  // namespace weft::gateway
