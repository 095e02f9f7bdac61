#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <memory_resource>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "dataplane/base/pool.h"
#include "dataplane/library/channel/mailbox.h"
#include "dataplane/library/channel/paired_channels.h"
#include "dataplane/library/channel/uplink.h"
#include "dataplane/library/core/address_vector_core.h"
#include "dataplane/library/core/peer_state.h"
#include "dataplane/library/core/stall_watch.h"
#include "dataplane/library/messages/jam_watch.h"
#include "dataplane/library/messages/matcher.h"
#include "dataplane/library/rma/grants.h"
#include "dataplane/library/wait/outlets.h"
#include "weft/endpoint.h"

namespace weft {

inline constexpr Duration kDefaultPeerTimeout = std::chrono::seconds(30);

struct EngineConfig {
  std::string name;  // "F/D/E".
  EndpointAddress address;
  Capabilities capabilities = Capabilities::kAll;
  Classes classes = Classes::kAll;
  uint32_t send_queue_size = 0;
  uint32_t receive_queue_size = 0;
  uint32_t inline_threshold = kEagerLimit;
  uint64_t max_unexpected_bytes = 0;
  uint32_t max_unexpected_messages = 0;
  Duration peer_timeout = kDefaultPeerTimeout;
  uint32_t id = 0;
  bool own_queue = true;
  bool ordered = false;
  bool direct_local = true;  // Else even peers of this node are reached through the gateway.

  // These outlive the engine.
  const Mapping* uplink = nullptr;
  int uplink_fd = -1;
  int doorbell = -1;
  int epoll = -1;  // An empty set, for the engine's own use.
  Mailbox* mailbox = nullptr;
  WakeHints* wake_hints = nullptr;  // May be null.
  RegionDirectory* regions = nullptr;
  RegistrationTable* registrations = nullptr;
  DomainLock* domain_lock = nullptr;  // Null unless the domain is thread-safe.
  // Asks the gateway for a Pairing. Never blocks, and may be lost.
  std::function<void(EndpointId)> ask_for_introduction;
};

// A weft::Target with its handles opened up, and the counter of the options' trigger.
struct RmaTarget {
  const std::shared_ptr<const RegionHandle>* region = nullptr;
  Peer peer;
  std::span<const RemoteRange> ranges;
  bool is_list = false;  // Else the one range is as long as the operation.
  Counter* trigger = nullptr;
};

// "tagged", as the API and the command line spell one capability.
std::string CapabilityName(Capabilities capability);

// An endpoint: matching, memory access and completions over channels, whichever kind they are. It
// has one thread at a time. The calls that weft::Endpoint has too mean what it says.
class Engine final : private ChannelEvents, private UplinkEvents {
 public:
  explicit Engine(EngineConfig config);
  ~Engine();

  const EngineConfig& config() const { return config_; }
  Queue& own_queue() { return own_queue_; }

  // engine.cc and engine_inline.h. These two return the amount of work done;
  // Poll is the program's, and runs timers.
  size_t Progress();
  size_t Poll();
  // Queue::Poll, for a queue that no other engine and no other thread uses.
  size_t PollAlone(Queue& queue, std::span<Completion> completions);
  uint32_t polls() const { return polls_; }
  void TickIfDue(Instant now);
  // Asks all who could bring work to wake us. Returns when a sleeper must wake for the timers.
  Instant Arm();
  // Takes that back, and rings the sleepers' alarms. Work does the same.
  void Disarm();
  void AddSleeper(const Alarm& alarm);
  void RemoveSleeper(const Alarm& alarm) { std::erase(sleepers_, &alarm); }
  void ReadSockets(bool doorbell, bool peers);
  // Why a wait found nothing.
  Status ExplainSilence() const;
  // How many unexpected messages it holds if they are so many that senders must stop, else 0.
  uint64_t jam() const { return pressure_ == Pressure::kStop ? unexpected_messages_ : 0; }
  // Stops taking part, and leaves completed sends to the gateway. The gateway may touch unfinished
  // operations' buffers until Disconnect. `report`: those operations complete.
  Status Shutdown(Timeout linger, bool report);
  // After Shutdown and the gateway's answer: whether completed sends are in no gateway's care.
  Status CheckHandedOver();
  // Whether the gateway may still read or write memory of the program's own.
  bool IsWithinGatewaysReach() const { return !grants_.empty() || ops_.in_use() != 0; }
  // The gateway has let go of the endpoint's memory, and will answer no command.
  void Disconnect(const Status& reason);

  // engine_bind.cc.
  Status CheckOpen() const;
  Status Bind(const std::shared_ptr<Queue>& queue, Classes classes, const BindOptions& options);
  Status Bind(const std::shared_ptr<Counter>& counter, Classes classes);
  Status Bind(const std::shared_ptr<AddressVectorCore>& book);
  Status Bind(const std::shared_ptr<EventQueueCore>& events);
  // Counts a refusal, and returns it.
  [[gnu::cold]] Status Refuse(Status status);

  // engine_inline.h. Refreshes the depths of the queues among the counters.
  void PublishLevels();

  // engine_peers.cc. `name` may be empty.
  Result<Peer> AddPeer(const EndpointAddress& address, const std::string& name);
  Result<PeerInfo> Describe(Peer peer);
  Status CheckAlive(Peer peer);

  // engine_order.cc.
  Status Cancel(uint64_t context);
  void OnTriggered(Op& op);

  // engine_quick.cc. These take only the commonest calls, and do nothing if they return false.
  bool TrySend(Peer to, const ConstBuffers& message, const SendOptions& options);
  bool TryReceive(const Buffers& into, const ReceiveOptions& options);

  // engine_send.cc, engine_receive.cc, engine_unexpected.cc.
  Status Send(Peer to, const ConstBuffers& message, const SendOptions& options, Counter* trigger);
  Status Receive(const Buffers& into, const ReceiveOptions& options, Counter* trigger);
  Result<MessageInfo> Peek(const PeekOptions& options);
  Status Discard(Claim claim);

  // engine_rma.cc.
  Status Read(const RmaTarget& from, const Buffers& into, const RmaOptions& options);
  Status Write(const RmaTarget& to, const ConstBuffers& from, const RmaOptions& options);
  Status Atomic(const RmaTarget& target, const AtomicRequest& request, const RmaOptions& options);

  // engine_regions.cc.
  Result<uint64_t> Grant(const RegionHandle& region, const GrantOptions& options);
  Status Revoke(uint64_t grant, Timeout timeout);

  // engine_connect.cc.
  Status Listen();
  Status Connect(const Address& listener, ConstBytes data);
  Status Accept(const ConnectionRequest& request, ConstBytes data);
  Status Reject(const ConnectionRequest& request, ConstBytes data);

 private:
  // Where one class of operations reports.
  struct Binding {
    bool Reports(Report report, bool inject) const {
      return report == Report::kDefault ? by_default && !inject
                                        : report == Report::kAlways && queue != nullptr;
    }

    bool Refuses(bool report) const {
      return report ? queue->full() : queue != nullptr && queue->flooded();
    }

    Queue* queue = nullptr;
    Counter* counter = nullptr;
    bool by_default = false;  // There is a queue, and it is not selective.
  };
  // What an address book's handle stood for, as of that version.
  struct BookPeer {
    uint64_t version = 0;
    uint32_t generation = 0;
    PeerState* state = nullptr;
  };
  struct Connection {
    enum class State : uint8_t { kNone, kListening, kConnecting, kAccepting, kConnected, kEnded };
    State state = State::kNone;
    Peer peer;
    uint64_t number = 0;
    bool queued = false;       // The listener has the request.
    Instant give_up = kNever;  // Once that listener has gone.
    Status listener_lost;
  };

  // The place of an operation's class among the bits of Classes.
  static constexpr size_t ClassOf(Operation operation) {
    constexpr uint8_t kClasses[kOperationCount] = {0, 1, 2, 3, 3, 2, 4, 5, 5, 4};
    return kClasses[static_cast<size_t>(operation)];
  }
  const Binding& BindingOf(Operation operation) const { return bindings_[ClassOf(operation)]; }

  // engine.cc: progress and timers.
  size_t BatchLimit(size_t most) const;
  size_t EndPass(size_t work);
  void CountPoll();
  size_t ProgressBeyondRings();
  void DoChores();
  // Runs all timers, and returns when a sleeper must wake for them.
  Instant Tick(Instant now);
  void ReadClock();
  void ReadMail();
  void Stop(const Status& cause);

  // engine_close.cc.
  bool HasUnsent() const;
  Status FlushChannels(Timeout linger);
  const PeerState* FindUndelivered();
  void AwaitGateway(Timeout patience);

  // engine_bind.cc: what a call may do.
  Status CheckBindable() const;
  Status Join(const std::shared_ptr<Waitable>& waitable);
  Status CheckAllowed(Capabilities capability, Classes classes) const;
  Status CheckCall(Operation operation, bool tagged, bool inject) const;
  void UpdatePermits();
  template <typename Void>
  static Result<uint64_t> TotalSize(const BasicBuffers<Void>& buffers);
  static Status CheckInject(bool inject, uint64_t size);
  bool HasSendRoom(const Binding& binding, bool report, uint32_t unfinished_at_target) const;
  bool HasReceiveRoom(bool report, uint32_t places) const;
  const Status& WhyFull(const Binding& binding, bool report, const Status& otherwise) const;

  // engine_complete.cc: the one way in which operations begin and end.
  Op& NewOp(Operation operation, uint64_t context);
  void SetPeer(Op& op, Peer peer);
  Completion& NewEntry(Queue& queue, Operation operation, uint64_t context, PeerState* peer,
                       bool tagged = false, bool has_data = false);
  void StartEntry(Completion& entry, Operation operation, uint64_t context, const PeerState* peer,
                  bool tagged, bool has_data) const;
  void DeliverPlainly(Op& receive, PeerState& peer, const Arrival& arrival, ConstBytes message);
  void Count(Counter* counter, Transport transport, Operation operation, uint64_t bytes);
  void Advance(Counter& counter);
  void FireSoon(Counter& counter);
  void CountError(const Status& status);
  void Succeed(Op& op);
  void Fail(Op& op, const Status& cause, bool tell_peer);
  Status Failure(const Op& op, const PeerState* peer, const Status& cause) const;
  void Unlist(Op& op, PeerState* peer);
  void OnUnpinned(Op& op) override;
  void Complete(Op& op);
  void ReportEnd(Op& op, PeerState* peer, bool released);
  void AddEntry(Queue& queue, const Op& op, PeerState* peer, bool released);
  void Emit(Event event, PeerState* peer);

  // engine_sample.cc: the latency of some operations.
  void SampleNext();
  bool WantsSample(Operation operation) const;
  void StartSample(Op& op);
  void EndSample(const Op& op);

  // engine_order.cc: triggers and fences.
  void Submit(Op& op, Counter* trigger, uint64_t threshold);
  void Admit(Op& op);
  Lane* LaneOf(const Op& op) const;
  bool MustWait(const Op& op, const Lane& lane) const;
  void Start(Op& op, Lane& lane);
  void Unhold(Op& op, Lane& lane);
  void LeaveNode(Op& op);
  void LeaveLane(Op& op);
  void StartHeld();

  // engine_peers.cc. Find takes our own handles, and Lookup the address book's too.
  PeerState* Find(Peer peer) const;
  PeerState* Lookup(Peer peer);
  PeerState* LookupInBook(Peer peer);
  bool IsIdentified(const PeerState& peer) const;
  void Identify(PeerState& peer);
  void ConsultBook(PeerState& peer);
  void WatchBook();
  [[gnu::cold]] Status WhyUnusable(Peer peer);
  Result<PeerState*> FindOrAdd(const EndpointAddress& address);
  Result<PeerState*> FindOrAdd(const IpPort& gateway, EndpointId id, bool direct);
  Status OpenChannel(PeerState& peer, bool direct);
  void OnPairing(Pairing pairing);
  void Pair(PeerState& peer, Pairing pairing);
  void CheckSocket(PeerState& peer);
  void OnOwnShortage(EndpointId id, const Mailbox::Shortage& shortage);
  void OnFailedPairing(PeerState& peer, const Status& cause);
  void StopPolling(LocalChannel& channel);
  void FailOps(PeerState& peer, const Status& cause);
  void SetPresence(PeerState& peer, const Status& trouble);
  void OnBrokenProtocol(PeerState& peer, std::string_view how);
  void ReportUnread(PeerState& peer, const Status& cause);
  void BuryLostPeers();
  RemoteChannel* OnNewRemotePeer(const IpPort& gateway, EndpointId id) override;
  void OnPeerHeard(PeerState& peer) override;
  void OnPeerUnreachable(PeerState& peer, const Status& cause) override;
  void OnPeerLost(PeerState& peer, const Status& cause) override;

  // engine_quick.cc.
  bool MaySendAtOnce(const PeerState& peer, bool tagged, size_t size, const SendOptions& options,
                     bool report) const;
  template <uint8_t kFlags>
  bool TrySendLine(PeerState& peer, const ConstBuffers& message, const SendOptions& options);
  bool TrySendRecord(PeerState& peer, const ConstBuffers& message, const SendOptions& options);
  size_t Drain(LocalChannel& channel);
  size_t DrainInto(LocalChannel& channel, std::span<Completion> completions);
  template <uint8_t kFlags>
  size_t DrainKindInto(LocalChannel& channel, std::span<Completion> completions);
  template <uint8_t kFlags>
  std::optional<bool> TryDeliver(PeerState& peer, Transport transport, ConstBytes record);
  bool DispatchQuickly(PeerState& peer, Transport transport, RecordKind kind, ConstBytes record);
  bool OnRecord(PeerState& peer, Transport transport, RecordKind kind, ConstBytes record) override;

  // engine_send.cc.

  void AwaitConnection(Peer to);
  Status Inject(PeerState& peer, Op& send);
  void StartSend(PeerState& peer, Op& send);
  void Stall(PeerState& peer);
  size_t AdvanceBacklog();
  size_t Advance(PeerState& peer);
  bool Announce(PeerState& peer, Op& send);
  bool SendWhole(PeerState& peer, Op& send);
  void OnSentWhole(PeerState& peer, Op& op);
  size_t EndTransmitted(PeerState& peer);
  static void OnAnnounced(Op& op, const Loan& loan);
  bool LendNext(PeerState& peer, Op& send);
  void SendReply(PeerState& peer, RecordKind kind, const Reply& reply, ConstBytes tail = {});
  bool TryReply(PeerState& peer, RecordKind kind, const Reply& reply, ConstBytes tail);
  void OnReply(PeerState& peer, RecordKind kind, const Reply& reply);

  // engine_receive.cc.

  void Post(Op& receive);
  bool Dispatch(PeerState& peer, Transport transport, RecordKind kind, ConstBytes record);
  bool OnControlRecord(PeerState& peer, RecordKind kind, ConstBytes record);
  void OnEnvelope(PeerState& peer, const Envelope& envelope);
  void OnPiece(PeerState& peer, const Piece& piece);

  void Deliver(Op& matched, Arrival arrival, ConstBytes message);
  void Rendezvous(Op& matched, const Arrival& arrival, const Envelope& envelope);
  Op& Meet(Op& matched, const Arrival& arrival, uint64_t size);
  Op& Carve(Op& multi, uint64_t size);
  void StartFetching(PeerState& peer, Op& receive, const Loan& offered);
  bool Fetch(PeerState& peer, Op& receive, const Loan& loan);
  void OnFetched(PeerState& peer, Op& receive, const Loan& loan);

  // engine_unexpected.cc.
  void Hold(PeerState& peer, Arrival arrival, bool is_envelope, ConstBytes stored);
  void Consume(Op& receive, Unexpected& message);
  void Drop(Unexpected& message);
  Result<Unexpected*> FindClaim(Claim claim) const;
  Pressure PressureAt(uint64_t percent) const;
  void Relieve();

  // engine_rma.cc: what all reads, writes and atomics share.
  template <typename Void>
  Status ReadOrWrite(Operation operation, const RmaTarget& target,
                     const BasicBuffers<Void>& buffers, const RmaOptions& options);
  bool CopyAtOnce(Operation operation, const RmaTarget& target, MutableBytes buffer,
                  const RmaOptions& options);
  Result<Op*> Prepare(Operation operation, const RmaTarget& target, uint64_t size, AtomicSpec spec,
                      const RmaOptions& options);
  void StartRma(Op& op);

  // engine_regions.cc: those on regions and grants.
  void ApplyToMapping(Op& op);
  void StartAtGateway(Op& op);
  void StartCopies(Op& op);
  void OnTookEffect(Op& op);
  uint64_t WithdrawGrant(uint64_t grant);
  void OnCopied(const CopyTask& task) override;
  void OnAtomicDone(Op& op, ErrorCode error, ConstBytes fetched) override;
  void OnRouteFailed(const LibraryRoute& route, const Status& cause) override;

  // engine_request.cc: those on a peer's registrations, as initiator and as target.
  static Status FaultStatus(Fault fault);
  void StartRequest(PeerState& peer, Op& op);
  bool SendRequest(PeerState& peer, Op& op);
  void OnDone(PeerState& peer, const Reply& reply, ConstBytes tail);
  // engine_serve.cc. Each is false if the record is malformed.
  static bool OnRanges(PeerState& peer, uint64_t id, size_t count, ConstBytes& record);
  bool OnRequest(PeerState& peer, const Request& request, ConstBytes rest);
  bool Serve(PeerState& peer, Op& op, ConstBytes rest);
  Fault OpenRanges(Op& op, std::span<const RemoteRange> ranges);
  void FinishServing(Op& op, PeerState* peer);
  bool IsCrowded() const;

  // engine_connect.cc.
  Status CheckConnectable(ConstBytes data, Connection::State wanted) const;
  Status Call(const Address& address, RecordKind kind, uint64_t number, ConstBytes data);
  void OnConnectionRecord(PeerState& peer, RecordKind kind, const Reply& reply, ConstBytes data);
  void OnConnectionRequest(PeerState& peer, uint64_t number, ConstBytes data);
  void OnConnectionTrouble(PeerState& peer, const Status& cause);
  void EndConnection(const Status& cause, ConstBytes data = {});

  const EngineConfig config_;
  EndpointCounters& counters_;
  // For the quick paths, untagged and tagged: the size of a message and the number of receives
  // from which they give up. 0 if such calls are not allowed at all.
  uint32_t quick_send_bound_[2] = {};
  uint32_t quick_receive_bound_[2] = {};
  bool may_read_ = false;
  bool may_write_ = false;
  uint8_t samples_wanted_ = 0;     // A bit for each LatencyKind.
  uint32_t unfinished_sends_ = 0;  // Reads, writes and atomics too.
  uint32_t unfinished_receives_ = 0;
  // Operations that a send must not simply pass: the held, and running reads, writes and atomics.
  uint32_t hazards_ = 0;
  uint64_t last_serial_ = 0;
  bool has_chores_ = false;
  bool armed_ = false;
  uint32_t polls_ = 0;
  uint32_t polls_per_clock_ = 1;
  uint32_t next_clock_poll_ = 1;
  const std::atomic<uint64_t>* book_version_;
  std::array<Binding, 6> bindings_;
  Queue own_queue_;
  // Where entries of sends and receives wait: the second is null if it is the same.
  const Queue* depth_queues_[2] = {&own_queue_, nullptr};
  Pool<Op> ops_;
  Matcher matchers_[2];  // Untagged, tagged.
  std::vector<std::unique_ptr<PeerState>> peers_;
  std::vector<BookPeer> book_peers_;
  PairedChannels paired_;
  List<PeerState, &PeerState::backlog_links> backlog_;  // Peers with something to send.
  Uplink uplink_;

  const Op* injecting_ = nullptr;  // The inject that leaves in this call or is refused.

  Status closing_;  // Why calls are refused, from when the program starts to close it.
  Status closed_;   // Why it no longer takes part.
  const Status send_queue_full_;
  const Status receive_queue_full_;
  const Status completion_queue_full_;
  const Status no_room_for_inject_;
  const Status no_message_;

  std::pmr::unsynchronized_pool_resource unexpected_memory_;
  uint64_t unexpected_bytes_ = 0;
  uint64_t unexpected_messages_ = 0;
  uint64_t unexpected_peak_ = 0;
  Pressure pressure_ = Pressure::kNone;  // The most that any peer has been asked.
  std::unordered_map<Claim, Unexpected*> claims_;

  RegionFinder regions_;
  RegistrationFinder registrations_;
  Grants grants_;
  std::unordered_map<uint64_t, uint64_t> revoking_;  // Fences of timed-out calls, by grant.
  std::map<IpPort, Lane> nodes_;
  List<Lane, &Lane::links> holding_;     // Lanes with held operations.
  std::vector<std::byte> scratch_;       // For putting a record together.
  std::vector<const Counter*> counted_;  // By the request that is ending.

  std::map<std::pair<IpPort, EndpointId>, PeerState*> peers_by_address_;
  std::vector<PeerState*> newly_lost_;
  Fifo<uint32_t> buried_;  // Indexes of lost peers, oldest first.
  Connection connection_;

  std::vector<std::shared_ptr<Waitable>> bound_;
  std::shared_ptr<AddressVectorCore> book_;
  uint64_t book_version_watched_ = 0;
  EventQueueCore* events_ = nullptr;
  std::vector<std::shared_ptr<Counter>> due_counters_;  // They have operations to trigger.
  std::vector<const Alarm*> sleepers_;
  StallWatch stalls_{UplinkLayout(*config_.uplink).header().stall};
  JamWatch jams_;
  std::string shortage_;  // Whom this process last had no room for, and why.
  Instant shortage_at_;
  Instant clock_read_at_;
  Instant next_tick_;
};

}  // namespace weft

#include "dataplane/library/core/engine_inline.h"
