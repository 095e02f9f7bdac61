// The poller thread: its loop, and the dispatch of records and messages to the parts that it owns.
#pragma once

#include <functional>
#include <memory>

#include "dataplane/gateway/bulk/atomic_unit.h"
#include "dataplane/gateway/bulk/copier.h"
#include "dataplane/gateway/fairness/share_table.h"
#include "dataplane/gateway/fairness/source_pacer.h"
#include "dataplane/gateway/node/call_queue.h"
#include "dataplane/gateway/node/events.h"
#include "dataplane/gateway/node/region_table.h"
#include "dataplane/gateway/peer/peer_table.h"
#include "dataplane/gateway/relay/relay.h"
#include "dataplane/gateway/relay/uplink_table.h"
#include "dataplane/link/udp_link.h"

namespace weft::gateway {

// Only the thread in Run may use it; others go through the CallQueue.
class Shard final : private PeerObserver {
 public:
  enum class Phase : uint8_t { kStarting, kServing, kFlushing, kStopped };

  Shard(UdpLink& link, const IpPort& own_address, UniqueFd epoll, CallQueue& calls, Events& events,
        JobGroup& jobs);

  // Until Exit.
  void Run(Duration spin_time);
  void Exit() { exiting_ = true; }

  Phase phase() const { return phase_; }
  void Serve();
  // `stopped` is called on this thread, perhaps at once.
  void Stop(Instant deadline, std::function<void()> stopped);
  // Leaves `uplink` with the caller if it fails.
  Status AddEndpoint(std::unique_ptr<Uplink>& uplink);
  // Each keeps `pending` until no device touches that memory any more.
  std::unique_ptr<Uplink> RemoveEndpoint(EndpointId id, const Pending& pending);
  std::shared_ptr<RegionEntry> RemoveRegion(RegionKey write_key, const Pending& pending);
  void SetRegionReadable(RegionKey write_key, bool readable, const Pending& pending);
  void RemoveFabric(FabricId fabric, const Pending& pending);
  void SetShare(const ShareConfig& share);
  void RemoveShare(FabricId fabric, const std::string& domain);
  // The last call before Exit. It ends all reads and registrations.
  void ReleaseDevices(const Pending& pending);
  void FillLoad(NodeStats& stats) const;

  ShareTable& shares() { return shares_; }
  UplinkTable& uplinks() { return uplinks_; }
  RegionTable& regions() { return regions_; }
  PeerTable& peers() { return peers_; }
  OutboxDeliveries& deliveries() { return deliveries_; }
  Copier& copier() { return copier_; }
  AtomicUnit& atomics() { return atomics_; }
  Reader& reader() { return reader_; }

 private:
  // Each returns the work done.
  size_t Poll();
  size_t PollReads();
  size_t PollUplinks();

  // Handles records until they have taken `budget` bytes of the ring, and returns what they took.
  uint64_t Drain(Uplink& uplink, size_t budget);
  void AwaitTurn(Uplink& uplink);
  // Tells the fabric's peers if that is no longer as `paced` says.
  void AnnouncePacing(FabricId fabric, bool paced);

  void Handle(Uplink& uplink, const RingRecord& record);
  // False if the record is malformed.
  bool HandleCommand(Uplink& uplink, UplinkKind kind, ConstBytes payload);
  void OnLeaseMessage(PeerGateway& peer, ConstBytes message);
  void OnAtomicMessage(PeerGateway& peer, MessageType type, ConstBytes message);
  void OnPacingMessage(PeerGateway& peer, ConstBytes message);
  void Retire(Uplink& uplink);
  void FinishStopping();
  bool connected() const { return phase_ == Phase::kServing || phase_ == Phase::kFlushing; }
  void Sleep();
  // Reads the clock, and adds the time since the last reading to `account`.
  void Tick(Duration& account);

  void OnRouteUp(Instant now, PeerGateway& peer) override;
  void OnRouteDown(Instant now, PeerGateway& peer) override;
  void OnRouteFailed(Instant now, PeerGateway& peer, const Status& cause) override;
  void OnMessage(PeerGateway& peer, ConstBytes message) override;
  ErrorCode OnPullData(PullId id, const PullData& data) override;
  void OnPullDone(PullId id, ErrorCode error) override;
  ResolvedSource ResolveSource(PeerGateway& peer, const PullSource& source) override;
  void OnSourceRead(PeerGateway& peer, const PullSource& source, uint64_t bytes) override;
  uint64_t AllowPull(PullId id, uint64_t wanted, uint64_t rest) override;

  CallQueue& calls_;
  Events& events_;
  Instant now_;
  ShareTable shares_;
  UplinkTable uplinks_;
  RegionTable regions_;
  Targets targets_;
  PeerTable peers_;
  OutboxDeliveries deliveries_;
  WaitingSenders waiting_senders_;
  Relay relay_;
  Pins pins_;
  Lender lender_;
  Reader reader_;
  PullPacer pull_pacer_;
  SourcePacer source_pacer_;
  Copier copier_;
  AtomicUnit atomics_;
  std::vector<pollfd> sources_;

  Phase phase_ = Phase::kStarting;
  bool exiting_ = false;
  Instant flush_deadline_ = kNever;
  std::function<void()> on_stopped_;

  // Since the last sleep there have been only timers, heartbeats and calls: none is worth spinning
  // after.
  bool drowsy_ = true;
  Instant next_doorbell_check_;
  Instant next_parking_;
  Duration busy_time_{};
  Duration spin_time_{};
  Duration sleep_time_{};
  uint64_t sleeps_ = 0;
};

}  // namespace weft::gateway
