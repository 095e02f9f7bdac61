// Pulls whose bytes this gateway reads by RDMA. For each piece it pins the destination, asks the
// source for a lease, reads, returns the lease, and hears whether the read counts. A pull that
// cannot go on that way starts again by another method.
#pragma once

#include <deque>
#include <map>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "dataplane/base/log_limiter.h"
#include "dataplane/gateway/bulk/pull_method.h"
#include "dataplane/gateway/bulk/rails.h"
#include "dataplane/gateway/bulk/range_resolver.h"
#include "dataplane/memory/memory_object.h"
#include "dataplane/transport/range_set.h"

namespace weft::gateway {

class PullsByRead final : public PullMethod {
 public:
  PullsByRead(CopyTable& copies, RangeResolver& ranges, PullPacer& pacer, Pins& pins, Rails& rails,
              Events& events, PullMethod& fallback, Owner& owner)
      : copies_(copies),
        ranges_(ranges),
        pacer_(pacer),
        pins_(pins),
        rails_(rails),
        events_(events),
        fallback_(fallback),
        owner_(owner) {}

  bool Suits(const Copy& pull) const override;
  bool Start(Copy& copy, const CheckedRange& destination) override;
  void Resume(const Copy& copy) override;
  void Abort(const Copy& copy, const Pending& pending) override;

  // Keeps `pending` until no device writes for the endpoint's aborted pulls any more.
  void AwaitAborted(EndpointId endpoint, const Pending& pending);
  // Whether a read of an aborted pull may yet land on these bytes, as one of a push whose
  // connection broke may. No other write to them may start meanwhile, or it could succeed and be
  // overwritten.
  bool MayStillWrite(ConstBytes range) const { return aborted_ != 0 && AbortedOverlaps(range); }
  // Fails the pulls into a region that has gone, and keeps `pending` until no device writes there.
  void Withdraw(const MemoryObject& destination, const Pending& pending);
  // Forgets all pulls once the rails are closed, which releases whatever waited for them.
  void Clear();

  void OnLeaseAnswer(const PeerGateway& peer, const LeaseAnswerMessage& message, ConstBytes body);
  void OnReadDone(uint64_t lease, ErrorCode error);
  void OnLeaseSettled(const PeerGateway& peer, const LeaseSettledMessage& message);
  // The peer's pulls must be aborted next.
  void OnRouteDown(const PeerGateway& peer);

  // Starts the pieces that the peers' windows have room for. Returns the work done.
  size_t Poll(Instant now);
  bool has_work() const { return !to_fill_.empty(); }
  bool empty() const { return pulls_.empty() && pieces_.empty(); }
  uint64_t fallbacks() const { return fallbacks_; }

 private:
  // What a pull needs for as long as a device may write for it, which can outlast its Copy.
  struct ReadPull {
    PeerGateway* peer = nullptr;  // Null once its route is down.
    MemoryObject destination;
    std::byte* data = nullptr;  // Where the pull's first byte belongs.
    uint64_t length = 0;
    EndpointId endpoint = 0;     // The endpoint whose command or grant it is, or 0.
    std::vector<Range> unasked;  // What no piece covers yet.
    std::vector<uint64_t> pieces;
    unsigned retries = 0;
    bool waiting = false;  // It is in its window's queue.
    bool aborted = false;
    ErrorCode error = ErrorCode::kOk;  // Once this is set, it only waits for its pieces to end.
    std::vector<Pending> until_ended;
  };

  // A piece has the same number as its lease.
  struct ReadPiece {
    enum class State : uint8_t { kPinning, kAsking, kReading, kSettling };
    RequestId pull = 0;
    Range range;
    Pins::Handle pin;
    State state = State::kPinning;
    ReadId read = 0;
  };

  // What is under way from one peer, and the pulls that take turns to add to that.
  struct PeerWindow {
    std::deque<RequestId> waiting;
    size_t pieces = 0;
    uint64_t bytes = 0;
  };

  void Enqueue(RequestId id, ReadPull& pull);
  void FillWindow(Instant now, PeerWindow& window);
  void AddPiece(Instant now, RequestId id, ReadPull& pull, PeerWindow& window);
  void AskForLease(uint64_t number);
  ReadPiece* FindPiece(const PeerGateway& peer, uint64_t number, ReadPiece::State state);
  // With kTryAgain the piece's range is asked for again, and with kUseSends the pull falls back.
  void EndPiece(uint64_t number, ErrorCode error);
  void RemovePiece(uint64_t number, ReadPull& pull);
  void Stop(RequestId id, ErrorCode error);
  void EndIfIdle(RequestId id);
  bool AbortedOverlaps(ConstBytes range) const;
  void FallBack(Copy& pull);

  CopyTable& copies_;
  RangeResolver& ranges_;
  PullPacer& pacer_;
  Pins& pins_;
  Rails& rails_;
  Events& events_;
  PullMethod& fallback_;
  Owner& owner_;
  absl::node_hash_map<RequestId, ReadPull> pulls_;
  absl::node_hash_map<uint64_t, ReadPiece> pieces_;
  std::map<const PeerGateway*, PeerWindow> windows_;
  std::vector<const PeerGateway*> to_fill_;
  size_t aborted_ = 0;  // Counts the aborted pulls that still wait for a device.
  uint64_t last_piece_ = 0;
  uint64_t fallbacks_ = 0;
  LogLimiter fallback_lines_;
};

}  // namespace weft::gateway
