// The destination's half of pulls by RDMA read. For each piece it registers the destination, asks
// for a lease, reads, returns the lease, and hears whether the read counts. A pull that cannot go
// that way is handed to the connection, which uses sends.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "dataplane/base/log_limiter.h"
#include "dataplane/formats/gateway_messages.h"
#include "dataplane/gateway/node/pins.h"
#include "dataplane/gateway/peer/peer_table.h"
#include "dataplane/link/rdma/rdma_reader.h"
#include "dataplane/transport/range_set.h"

namespace weft::gateway {

class Reader final : private ReadHandler {
 public:
  // Below this, the lease's two round trips cost more than the copies that a read saves.
  static constexpr uint64_t kLeastBytes = 64 * kKiB;

  class Destinations {
   public:
    // Asked before each piece whether the destination may still be written.
    virtual ErrorCode CheckDestination(RequestId id) = 0;
    // As ConnectionHandler's. After 0, the pull waits for Resume.
    virtual uint64_t AllowPull(RequestId id, uint64_t wanted, uint64_t rest) = 0;
    // Bytes that were allowed have come, or never will.
    virtual void OnBytesSettled(RequestId id, uint64_t bytes) = 0;
    // Called once no device writes the destination any more, unless the pull was cancelled.
    virtual void OnReadDone(RequestId id, ErrorCode error) = 0;

   protected:
    ~Destinations() = default;
  };

  Reader(PeerTable& peers, Pins& pins, Events& events, Destinations& destinations)
      : peers_(peers), pins_(pins), events_(events), destinations_(destinations) {}
  // Before the poller runs. Without it, or without devices that read, no peer has reads().
  Status Open(const RdmaDevices& devices, const RdmaReaderOptions& options);
  // Blocks until no device writes. Reports that are waiting for that are then made.
  void Close();

  // Needs peer.reads(). False at kMaxPulls.
  bool Start(RequestId id, PeerGateway& peer, const PullSource& source, Exposure destination);
  void Resume(RequestId id);
  bool has_pulls() const { return !pulls_.empty(); }
  bool Has(RequestId id) const { return !pulls_.empty() && pulls_.contains(id); }
  // Each ends pulls, and keeps `pending` until no device writes for them any more.
  void Cancel(RequestId id, const Pending& pending);
  void AwaitCancelled(EndpointId endpoint, const Pending& pending);
  void Withdraw(const Mapping& destination, const Pending& pending);

  void OnGranted(const PeerGateway& peer, const LeaseAnswerMessage& message, ConstBytes body);
  void OnSettled(const PeerGateway& peer, const LeaseSettledMessage& message);
  void OnRails(PeerGateway& peer, ConstBytes body);
  static void OnRouteUp(PeerGateway& peer);
  // Cancel must follow for its pulls.
  void OnRouteDown(const PeerGateway& peer);

  // Returns the work done.
  size_t Poll(Instant now) { return engine_ == nullptr ? 0 : PollEngine(now); }
  Instant NextDeadline() const { return peers_.links().ports().empty() ? kNever : next_check_; }
  // Adds what to wait for. False if there is work already.
  bool PrepareToSleep(std::vector<pollfd>& sources);

  uint64_t pulls_by_sends() const { return pulls_by_sends_; }
  std::vector<ReadPollerLoad> poller_loads() const {
    return engine_ == nullptr ? std::vector<ReadPollerLoad>() : engine_->poller_loads();
  }

 private:
  struct Pull {
    PeerGateway* peer = nullptr;  // Null once its route is down.
    PullSource source;
    Exposure destination;
    std::vector<Range> unasked;
    std::vector<uint64_t> pieces;
    unsigned retries = 0;
    bool in_line = false;
    bool cancelled = false;
    ErrorCode error = ErrorCode::kOk;  // Once set, it only waits for its pieces to end.
    std::vector<Pending> until_ended;
  };

  // Its number is that of its lease.
  struct Piece {
    enum class State : uint8_t { kPinning, kAsking, kReading, kSettling };
    RequestId pull = 0;
    Range range;
    Pins::Handle pin;
    State state = State::kPinning;
    ReadId read = 0;
  };

  // One peer's pulls take turns at its window.
  struct Line {
    std::deque<RequestId> waiting;
    size_t pieces = 0;
    uint64_t bytes = 0;
  };

  void OnReadProgress(uint64_t /*cookie*/, uint64_t /*bytes*/) override {}
  void OnReadDone(uint64_t number, ErrorCode error) override;
  void OnRailEvent(const RailEvent& event) override;

  size_t PollEngine(Instant now);
  void Enqueue(RequestId id, Pull& pull);
  void FillWindow(const PeerGateway& peer);
  void AddPiece(RequestId id, Pull& pull, Line& line);
  void Ask(uint64_t number);
  Piece* FindPiece(const PeerGateway& peer, uint64_t number, Piece::State state);
  // kTryAgain asks for its range again, and kUseSends gives the whole pull to the connection.
  void EndPiece(uint64_t number, ErrorCode error);
  void RemovePiece(uint64_t number, Pull& pull);
  void Stop(RequestId id, ErrorCode error);
  void FinishIfIdle(RequestId id);

  PeerTable& peers_;
  Pins& pins_;
  Events& events_;
  Destinations& destinations_;
  absl::node_hash_map<RequestId, Pull> pulls_;
  absl::node_hash_map<uint64_t, Piece> pieces_;
  std::map<const PeerGateway*, Line> lines_;
  std::vector<const PeerGateway*> to_fill_;
  uint64_t last_piece_ = 0;
  uint64_t pulls_by_sends_ = 0;
  LogLimiter fallback_lines_;
  Instant next_check_ = kNever;
  std::unique_ptr<RdmaReader> engine_;
};

}  // namespace weft::gateway
