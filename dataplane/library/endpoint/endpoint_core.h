// One endpoint as a whole. EndpointParts puts it together, ProgressLoop drives it, and EndpointCore
// takes the program's calls. The rest of this folder routes work and news among the parts: a new
// operation is routed by Starter, and its records by Arrivals.
//
// May use: api/include, dataplane/base, dataplane/library/channel, dataplane/library/core,
// dataplane/library/messages, dataplane/library/mover, dataplane/library/rma,
// dataplane/library/wait.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>

#include "dataplane/library/endpoint/endpoint_parts.h"
#include "dataplane/library/endpoint/progress_loop.h"
#include "weft/endpoint.h"

namespace weft {

// What stands behind a weft::Endpoint, whose calls of the same names mean the same. It has one
// thread at a time. Each call has a part check it, and counts it if it is refused.
class EndpointCore {
 public:
  EndpointCore(EndpointSettings settings, EndpointResources resources);

  const EndpointSettings& settings() const { return parts_.settings; }
  DomainLock* domain_lock() const { return parts_.resources.domain_lock; }
  Queue& own_queue() { return parts_.bindings.own_queue(); }
  ProgressLoop& loop() { return loop_; }
  const ProgressLoop& loop() const { return loop_; }
  Status CheckOpen() const { return parts_.close_state.CheckOpen(); }
  // Counts the refusal of a call, and returns it.
  Status Refuse(Status status) { return parts_.reports.Refuse(std::move(status)); }

  // The caller counts the errors of these four.
  Status Bind(const std::shared_ptr<Queue>& queue, Classes classes, const BindOptions& options);
  Status Bind(const std::shared_ptr<Counter>& counter, Classes classes);
  Status Bind(const std::shared_ptr<AddressVectorCore>& vector);
  Status Bind(const std::shared_ptr<EventQueueCore>& events);

  // `name` may be empty.
  Result<Peer> AddPeer(const EndpointAddress& address, const std::string& name);
  Result<PeerInfo> Describe(Peer peer);
  Status CheckAlive(Peer peer) { return parts_.peers.CheckAlive(peer); }

  // These two take only the commonest calls, and have done nothing if they return false.
  bool TrySend(Peer to, const ConstBuffers& message, const SendOptions& options);
  bool TryReceive(const Buffers& into, const ReceiveOptions& options);

  // `trigger` is the counter that the options name, or null.
  Status Send(Peer to, const ConstBuffers& message, const SendOptions& options, Counter* trigger);
  Status Receive(const Buffers& into, const ReceiveOptions& options, Counter* trigger);
  Result<MessageInfo> Peek(const PeekOptions& options);
  Status Discard(Claim claim) { return EndCall(parts_.receive_calls.Discard(claim)); }

  Status Read(const RmaTarget& from, const Buffers& into, const RmaOptions& options);
  Status Write(const RmaTarget& to, const ConstBuffers& from, const RmaOptions& options);
  Status Atomic(const RmaTarget& target, const AtomicRequest& request, const RmaOptions& options);
  Result<uint64_t> Grant(const RegionHandle& region, const GrantOptions& options);
  Status Revoke(uint64_t grant, Timeout timeout);
  Status Cancel(uint64_t context, const CancelOptions& options = {});

  Status Listen() { return EndCall(parts_.connector.Listen()); }
  Status Connect(const Address& listener, ConstBytes data) {
    return EndCall(parts_.connector.Connect(listener, data));
  }
  Status Accept(const ConnectionRequest& request, ConstBytes data) {
    return EndCall(parts_.connector.Accept(request, data));
  }
  Status Reject(const ConnectionRequest& request, ConstBytes data) {
    return EndCall(parts_.connector.Reject(request, data));
  }

  // closing.h describes these two.
  Status Shutdown(Timeout linger, bool report);
  Status CheckHandedOver();
  // Whether the gateway may still read or write memory of the program's own.
  bool IsWithinGatewaysReach() const {
    return !parts_.grants.empty() || !parts_.operations.empty();
  }

 private:
  Status EndCall(Status status);
  Status CheckBindable(Classes classes) const;
  [[gnu::noinline]] bool TrySendRecord(PeerState& peer, const ConstBuffers& message,
                                       const SendOptions& options);
  template <typename Void>
  Status ReadOrWrite(Operation operation, const RmaTarget& target,
                     const BasicBuffers<Void>& buffers, const RmaOptions& options);
  // Starts the operation, or leaves it with its trigger, and ends the call.
  void Submit(Op& op, Counter* trigger, uint64_t threshold);
  void AwaitConnection(Peer to);
  Status Inject(PeerState& peer, Op& send);
  // Returns the id of an operation that lasts until earlier accesses by the grant have ended.
  uint64_t WithdrawGrant(uint64_t grant);

  EndpointParts parts_;
  ProgressLoop loop_{parts_};
  std::unordered_map<uint64_t, uint64_t> revoking_;  // Those operations, for calls that timed out.
  // These are made once, because a busy program meets them often.
  const Status no_room_for_inject_;
  const Status no_message_;
};

}  // namespace weft
