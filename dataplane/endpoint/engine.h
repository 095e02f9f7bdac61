#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <memory_resource>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "dataplane/base/idler.h"
#include "dataplane/base/pool.h"
#include "dataplane/endpoint/channel.h"
#include "dataplane/endpoint/fifo.h"
#include "dataplane/endpoint/local_channel.h"
#include "dataplane/endpoint/mailbox.h"
#include "dataplane/endpoint/matcher.h"
#include "dataplane/endpoint/uplink.h"
#include "weft/endpoint.h"

namespace weft {

// All that an endpoint knows of one other.
struct PeerState {
  struct OwedReply {
    RecordKind kind;
    Reply reply;
  };

  Peer handle;
  std::unique_ptr<Channel> channel;  // Null once the peer is lost and its operations have failed.
  LocalChannel* local = nullptr;     // The same, if it is one.
  OpList waiting;                    // Sends that the channel has yet to take, in order.
  OpList streaming;                  // Accepted sends with pieces to lend.
  Fifo<OwedReply> replies;
  ListLinks<PeerState> backlog_links;
  uint32_t unfinished_sends = 0;
  uint32_t unfinished_receives = 0;  // Directed at it, or matched with it.
  Pressure pressure_asked = Pressure::kNone;
  uint64_t bytes_despite_pressure = 0;

  EndpointAddress address;
  std::string name;
  bool resolved = false;  // The name came from a gateway.
  Status lost;            // Why it is gone for good.
};

struct EngineConfig {
  std::string name;  // "F/D/E".
  EndpointAddress address;
  Capabilities capabilities = Capabilities::kAll;
  uint32_t send_queue_size = 0;
  uint32_t receive_queue_size = 0;
  uint64_t max_unexpected_bytes = 0;
  uint32_t max_unexpected_messages = 0;
  bool direct_local = true;  // Else even peers of this node are reached through the gateway.

  // These outlive the engine.
  const Mapping* uplink = nullptr;
  int uplink_fd = -1;
  int doorbell = -1;
  int epoll = -1;  // An empty set, for the engine's own use.
  Mailbox* mailbox = nullptr;
  RegionDirectory* regions = nullptr;
  // Asks the gateway for a Pairing. Never blocks, and may be lost.
  std::function<void(EndpointId)> ask_for_introduction;
};

// An endpoint: matching, completions and counters over channels, whichever kind they are. It has
// one thread at a time. The public calls mean what weft::Endpoint says.
class Engine final : private ChannelEvents, private UplinkEvents {
 public:
  explicit Engine(EngineConfig config);

  const EngineConfig& config() const { return config_; }

  // engine_peers.cc. `name` may be empty.
  Result<Peer> AddPeer(const EndpointAddress& address, const std::string& name);
  Result<PeerInfo> Describe(Peer peer) const;
  Status CheckAlive(Peer peer) const;

  // engine_send.cc, engine_receive.cc, engine_rma.cc.
  Status Send(Peer to, ConstBytes message, const SendOptions& options);
  Status Receive(MutableBytes into, const ReceiveOptions& options);
  Status ReadOrWrite(Operation operation, const std::shared_ptr<const RegionHandle>& region,
                     uint64_t offset, MutableBytes buffer, const RmaOptions& options);

  // engine.cc.
  size_t Poll(std::span<Completion> completions);
  size_t Wait(std::span<Completion> completions, Timeout timeout);
  // Makes progress for a while, and leaves completions queued.
  void Pause(Duration duration);
  // Why a wait found nothing.
  Status ExplainSilence() const;
  // Stops taking part, and waits for completed sends to arrive. The gateway may touch unfinished
  // operations' buffers until it has been told that the endpoint is closed.
  Status Shutdown(Timeout linger);

 private:
  // engine.cc: progress, and how operations end.
  size_t Progress();
  size_t TakeCompletions(std::span<Completion> completions);
  template <typename Done>
  bool WaitUntil(Timeout timeout, Done done);
  template <typename Done>
  void Sleep(Instant deadline, Done done);
  // Runs all timers, and returns when a sleeper must wake for them.
  Instant Tick(Instant now);
  void ReadClock();
  void CheckSockets();
  void ReadMail();
  void Stop(const Status& reason);
  void CountError(const Status& status);
  void PublishLevels();
  [[gnu::cold]] Status Refuse(Status status);
  Status CheckCall(Capabilities needed, ConstBytes buffer);
  bool HasSendRoom(uint32_t unfinished_at_target) const;
  Op& NewOp(Operation operation, MutableBytes buffer, uint64_t context);
  Completion& NewCompletion(Operation operation, uint64_t context);
  void Count(Transport transport, Operation operation, uint64_t bytes);
  static Status Failure(Operation operation, std::string_view subject, const Status& cause);
  void Succeed(Op& op);
  void Fail(Op& op, const Status& cause, bool tell_peer);
  void OnUnpinned(Op& op) override;
  void Complete(Op& op);

  // engine_peers.cc.
  PeerState* Find(Peer peer) const;
  [[gnu::cold]] Status WhyUnusable(Peer peer) const;
  Result<PeerState*> FindOrAdd(const IpPort& gateway, EndpointId id, bool direct);
  Status OpenChannel(PeerState& peer, bool direct);
  void OnPairing(Pairing pairing);
  void CheckSocket(PeerState& peer);
  void StopPolling(const LocalChannel& channel);
  void FailOps(PeerState& peer, const Status& cause);
  void OnBrokenProtocol(PeerState& peer, std::string_view how);
  void BuryLostPeers();
  RemoteChannel* OnNewRemotePeer(const IpPort& gateway, EndpointId id) override;
  void OnPeerUnreachable(PeerState& peer, const Status& cause) override;
  void OnPeerLost(PeerState& peer, const Status& cause) override;

  // engine_send.cc.
  void Enqueue(PeerState& peer, ConstBytes message, const SendOptions& options);
  size_t AdvanceBacklog();
  size_t Advance(PeerState& peer);
  bool Announce(PeerState& peer, Op& send);
  bool LendNext(PeerState& peer, Op& send);
  void SendReply(PeerState& peer, RecordKind kind, const Reply& reply);
  void OnReply(PeerState& peer, RecordKind kind, const Reply& reply);

  // engine_receive.cc.
  bool OnRecord(PeerState& peer, RecordKind kind, ConstBytes record) override;
  size_t Drain(LocalChannel& channel);
  bool Dispatch(PeerState& peer, Transport transport, RecordKind kind, ConstBytes record);
  void OnControlRecord(PeerState& peer, RecordKind kind, ConstBytes record);
  void OnEnvelope(PeerState& peer, const Envelope& envelope);
  void OnPiece(PeerState& peer, const Piece& piece);
  Op* Match(PeerState& peer, bool tagged, uint64_t tag);
  void Deliver(Op& receive, Peer from, Transport transport, uint64_t tag, ConstBytes message);
  void StartReceiving(Op& receive, Peer from, const Envelope& envelope);
  bool Fetch(PeerState& peer, Op& receive, const Loan& loan);
  void OnFetched(PeerState& peer, Op& receive, const Loan& loan);
  void Hold(PeerState& peer, bool tagged, uint64_t tag, bool is_envelope, ConstBytes stored);
  void Consume(Op& receive, Unexpected& message);
  Pressure PressureAt(uint64_t percent) const;
  void Relieve();
  [[gnu::cold]] Status Truncation(Peer from, uint64_t message_size, uint64_t buffer_size) const;

  // engine_rma.cc.
  Status CopyMapped(Operation operation, const RegionHandle& region, uint64_t offset,
                    MutableBytes buffer, const RmaOptions& options);
  void OnCopied(const CopyTask& task) override;
  void OnRouteFailed(const Route& route, const Status& cause) override;

  const EngineConfig config_;
  EndpointCounters& counters_;
  Capabilities usable_;  // None once the endpoint is closed or deleted.
  Status closed_;

  Pool<Op> ops_;
  Fifo<Completion> completions_;
  uint32_t unfinished_sends_ = 0;  // Reads and writes too.
  uint32_t unpolled_sends_ = 0;
  uint32_t receives_ = 0;  // Unfinished or unpolled.
  Matcher matchers_[2];    // Untagged, tagged.
  const Status send_queue_full_;
  const Status receive_queue_full_;

  std::pmr::unsynchronized_pool_resource unexpected_memory_;
  uint64_t unexpected_bytes_ = 0;
  uint64_t unexpected_messages_ = 0;
  uint64_t unexpected_peak_ = 0;
  Pressure pressure_ = Pressure::kNone;  // The most that any peer has been asked.

  RegionFinder regions_;
  Uplink uplink_;
  std::vector<std::unique_ptr<PeerState>> peers_;
  std::map<std::pair<IpPort, EndpointId>, PeerState*> peers_by_address_;
  std::vector<LocalChannel*> paired_;
  List<PeerState, &PeerState::backlog_links> backlog_;  // Peers with something to send.
  std::vector<PeerState*> newly_lost_;
  Fifo<uint32_t> buried_;  // Indexes of lost peers, oldest first.

  Idler idler_;
  uint32_t polls_per_clock_ = 1;
  uint32_t polls_until_clock_ = 1;
  Instant clock_read_at_;
  Instant next_tick_;
};

inline PeerState* Engine::Find(Peer peer) const {
  if (peer.index >= peers_.size()) return nullptr;
  PeerState* state = peers_[peer.index].get();
  return state->handle == peer ? state : nullptr;
}

inline bool Engine::HasSendRoom(uint32_t unfinished_at_target) const {
  // A peer that has stopped polling can fill the queue, so each of the others keeps a few places.
  constexpr uint32_t kPlacesKept = 16;
  return unfinished_sends_ + unpolled_sends_ < config_.send_queue_size ||
         unfinished_at_target + unpolled_sends_ < std::min(kPlacesKept, config_.send_queue_size);
}

inline Completion& Engine::NewCompletion(Operation operation, uint64_t context) {
  Completion& completion = completions_.Append();
  completion.operation = operation;
  completion.context = context;
  return completion;
}

inline void Engine::Count(Transport transport, Operation operation, uint64_t bytes) {
  const size_t slot = static_cast<size_t>(transport) % EndpointCounters::kTransportSlots;
  EndpointCounters::Traffic& traffic = counters_.traffic[slot][static_cast<size_t>(operation)];
  traffic.operations.Add();
  traffic.bytes.Add(bytes);
}

inline Op& Engine::NewOp(Operation operation, MutableBytes buffer, uint64_t context) {
  Op& op = ops_.Acquire();
  op.operation = operation;
  op.buffer = buffer;
  op.context = context;
  return op;
}

}  // namespace weft
