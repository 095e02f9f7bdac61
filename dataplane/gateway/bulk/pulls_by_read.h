// Pulls whose bytes this gateway reads by RDMA. For each piece it takes a turn, pins the
// destination, finds a lease or asks the source for one, and reads. A pull that cannot go on that
// way starts again by sends. So does one whose memory is still being registered at either end, and
// if it is long it comes back here once that is done.
#pragma once

#include <deque>
#include <map>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "dataplane/base/list.h"
#include "dataplane/base/log_limiter.h"
#include "dataplane/base/pool.h"
#include "dataplane/gateway/bulk/held_leases.h"
#include "dataplane/gateway/bulk/pull_method.h"
#include "dataplane/gateway/bulk/rails.h"
#include "dataplane/gateway/bulk/range_resolver.h"
#include "dataplane/memory/memory_object.h"
#include "dataplane/transport/range_set.h"

namespace weft::gateway {

class PullsByRead final : public PullMethod {
 public:
  PullsByRead(CopyTable& copies, RangeResolver& ranges, PullPacer& pacer, Pins& pins, Rails& rails,
              SharedState& shared, PullMethod& fallback, Owner& owner)
      : copies_(copies),
        ranges_(ranges),
        pacer_(pacer),
        pins_(pins),
        rails_(rails),
        shared_(shared),
        fallback_(fallback),
        owner_(owner) {}

  bool Suits(const Copy& pull) const override;
  bool Start(Copy& copy, const CheckedRange& destination) override;
  void Resume(const Copy& copy) override;
  void Abort(const Copy& copy, const Pending& pending) override;

  // Call it when a pull ends, by whichever method, and before anyone hears of that. The news then
  // finds the pull's source free.
  void OnCopyEnded(const Copy& pull);
  // Keeps `pending` until no device writes for the endpoint's aborted pulls any more.
  void AwaitAborted(EndpointId endpoint, const Pending& pending);
  // Whether a read of any shard's aborted pulls may yet land on these bytes.
  bool MayStillWrite(ConstBytes range) const { return shared_.late_reads.MayLandOn(range); }
  // Fails the pulls into a region, and keeps `pending` until no device writes there for them.
  void Withdraw(const MemoryObject& destination, ErrorCode error, const Pending& pending);
  // Forgets all pulls once the rails are closed, which releases whatever waited for them.
  void Clear();

  void OnLease(PeerGateway& peer, const LeaseMessage& message, ConstBytes body);
  void OnLeaseRecall(const PeerGateway& peer, const LeaseRecallMessage& message);
  void OnReadDone(uint64_t cookie, ErrorCode error);
  // The peer's pulls must be aborted next.
  void OnRouteDown(const PeerGateway& peer);

  // Starts the pieces that the peers' windows have room for. Returns the work done.
  size_t Poll(Instant now);
  Instant NextDeadline() const { return reviews_.empty() ? kNever : reviews_.front().first; }
  bool has_work() const { return !to_fill_.empty(); }
  bool empty() const { return pulls_.empty(); }
  uint64_t fallbacks() const { return fallbacks_; }
  uint64_t detours() const { return detours_; }

 private:
  // One read of the rails, with a segment for each range of a list. Its vectors keep their room.
  struct ReadPiece {
    struct Source {
      HeldLeases::Handle lease;
      uint64_t bytes = 0;
    };
    struct Destination {
      Pins::Handle pin;
      std::shared_ptr<const RdmaRegistration> registration;
    };

    uint64_t id = 0;
    RequestId pull = 0;
    Range range;  // Within the pull.
    std::vector<ReadSegment> segments;
    std::vector<Source> sources;
    std::vector<Destination> destinations;
    ReadId read = 0;
    ListLinks<ReadPiece> links;
  };

  // What a pull needs for as long as a device may write for it, which can outlast its Copy.
  struct ReadPull {
    enum class State : uint8_t {
      kIdle,     // It has nothing to start, or the PullPacer holds it back.
      kQueued,   // It is in one of its window's queues.
      kAsking,   // It waits for a lease.
      kStalled,  // Its next bytes are not registered, and it looks again when a piece ends.
      kSending,  // It is on a detour: sends move it, until those bytes are registered.
    };

    PeerGateway* peer = nullptr;  // Null once its route is down.
    PullSource source;            // One range that holds all that it reads.
    MemoryObject destination;
    MutableBytes bytes;         // Likewise, what it writes.
    EndpointId endpoint = 0;    // The endpoint whose command or grant it is, or 0.
    std::vector<Range> unread;  // What no piece covers. The next comes from the last range.
    List<ReadPiece, &ReadPiece::links> pieces;
    uint64_t turn = 0;  // How many more bytes the PullPacer has allowed.
    Instant asked_at;
    uint64_t asked_for = UINT64_MAX;  // The byte of the source that it last wanted a lease on.
    unsigned retries = 0;
    State state = State::kIdle;
    bool lost_a_read = false;  // Since it last asked.
    bool asks_on_detour = false;
    ErrorCode error = ErrorCode::kOk;  // Once this is set, it only waits for its pieces to end.
    std::vector<Pending> until_ended;
    std::shared_ptr<const void> aborted;  // Its place among the LateReads, if it is.
  };

  // What is under way from one peer, and the pulls that take turns to add to that.
  struct PeerWindow {
    explicit PeerWindow(PeerGateway& peer) : leases(peer) {}

    HeldLeases leases;
    std::deque<RequestId> waiting;
    std::deque<RequestId> lacking_room;  // They need a lease, and too many are held.
    size_t pieces = 0;
    uint64_t bytes = 0;
    bool due = false;  // It is in `to_fill_`.
  };

  PeerWindow& WindowOf(PeerGateway& peer) {
    return windows_.try_emplace(&peer, peer).first->second;
  }
  void FillSoon(PeerWindow& window);
  // Does nothing unless the pull is in the state `from`, and has more to read.
  void Enqueue(RequestId id, ReadPull::State from);
  void FillWindow(Instant now, PeerWindow& window);
  void TakeTurn(Instant now, const Copy& copy, ReadPull& pull, PeerWindow& window);
  // Says whether the pull can go on. If not, it waits or has been stopped.
  bool AddPiece(Instant now, const Copy& copy, ReadPull& pull, PeerWindow& window);
  // Adds as many of the pull's next ranges as have leases and pins.
  void FillPiece(Instant now, const Copy& copy, ReadPull& pull, PeerWindow& window,
                 ReadPiece& piece);
  // These two return null if there is none, or the piece has too many.
  const ReadPiece::Destination* DestinationFor(Instant now, const ReadPull& pull, ReadPiece& piece,
                                               std::byte* at);
  static ReadPiece::Source* SourceFor(Instant now, const ReadPull& pull, PeerWindow& window,
                                      ReadPiece& piece, uint64_t at);
  Pins::Handle PinDestination(Instant now, const ReadPull& pull, std::byte* at) {
    return pins_.Acquire(now, *pull.peer, {pull.destination, pull.destination.bytes(), at});
  }
  void Recycle(ReadPiece& piece);
  void OnNotRegistered(Instant now, RequestId id, ReadPull& pull);
  void ReviewDetour(Instant now, RequestId id);
  void AskForLease(Instant now, RequestId id, ReadPull& pull, PeerWindow& window, uint64_t at);
  void Stop(RequestId id, ErrorCode error);
  void EndIfIdle(RequestId id);
  void FallBack(Copy& pull);
  void StartSends(Copy& pull);

  CopyTable& copies_;
  RangeResolver& ranges_;
  PullPacer& pacer_;
  Pins& pins_;
  Rails& rails_;
  SharedState& shared_;
  PullMethod& fallback_;
  Owner& owner_;
  absl::node_hash_map<RequestId, ReadPull> pulls_;
  Pool<ReadPiece> pieces_;
  std::map<const PeerGateway*, PeerWindow> windows_;
  std::vector<PeerWindow*> to_fill_;
  std::deque<std::pair<Instant, RequestId>> reviews_;  // Of the detours, the earliest first.
  uint64_t detours_ = 0;
  uint64_t fallbacks_ = 0;
  LogLimiter fallback_lines_;
};

}  // namespace weft::gateway
