#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "weft/address_vector.h"
#include "weft/buffer.h"
#include "weft/completion.h"
#include "weft/event.h"
#include "weft/operations.h"
#include "weft/region.h"
#include "weft/status.h"
#include "weft/types.h"

namespace weft {

namespace internal {
class EndpointState;
}  // namespace internal

struct EndpointOptions {
  // This is the name within the domain. If it is empty, the gateway chooses one.
  std::string name;
  Capabilities capabilities = Capabilities::kAll;
  // How many sends, reads, writes and atomics, and how many receives, may be unfinished or wait in
  // the endpoint's own queue.
  uint32_t send_queue_size = 1024;
  uint32_t receive_queue_size = 1024;
  // Narrows the capabilities to these classes, say to sending only.
  Classes classes = Classes::kAll;
  // Whether it has a queue of its own, for the classes that are bound to no other.
  bool own_queue = true;
  // Whether reads, writes and atomics of any size and target take effect in the order posted to a
  // peer, and before later messages to it. Long ones then go one at a time.
  bool ordered = false;
  // Tells this endpoint's completions and events from others' in a shared queue.
  uint32_t id = 0;
  // Whether polls that keep finding nothing yield the processor now and then, soon after traffic
  // with the gateway, which may need this core. Clear it if the loop idles in a way of its own.
  bool polls_yield = true;
};

struct BindOptions {
  // Only operations with Report::kAlways make an entry when they succeed.
  bool selective = false;
};

struct PeerInfo {
  // This is "F/D/E", or "HOST:PORT/F/D/E" on another node. Until the name is known, it is the
  // peer's number.
  std::string name;
  Address address;
  // The transport is kNone while there is no route to the peer.
  Transport transport = Transport::kNone;
};

// Sends and receives messages, and reaches the memory of others. Unless its domain is thread-safe,
// one thread at a time may use it and the queues and counters that it is bound to.
//
// Send, Receive, Read, Write and Atomic never block, except that the first inject to a peer may
// wait up to a second for their channel. If one returns ok, the operation ends exactly
// once, and its buffers belong to Weft until then. Otherwise nothing was accepted. Operations
// advance while the program polls or waits, here or on anything that the endpoint is bound to.
class WEFT_API Endpoint {
 public:
  static constexpr Timeout kDefaultResolveTimeout = std::chrono::seconds(10);
  static constexpr Timeout kDefaultLinger = Timeout::zero();

  Endpoint();
  Endpoint(Endpoint&&) noexcept;
  Endpoint& operator=(Endpoint&&) noexcept;
  ~Endpoint();

  // Returns "F/D/E".
  const std::string& name() const;
  Address address() const;

  // Finds "E" in this domain, "F/D/E" on this node or "HOST:PORT/F/D/E" on another, waiting up to
  // `timeout` for a program to open it. After that program restarts, resolve the name again.
  Result<Peer> Resolve(std::string_view name, Timeout timeout = kDefaultResolveTimeout);
  // Takes an address that came by other means. Never blocks.
  Result<Peer> Resolve(const Address& address);
  Result<PeerInfo> Describe(Peer peer) const;

  // A class has one queue and one counter at most. Bind before the first operation; with no
  // classes, polling the object only advances this endpoint.
  Status Bind(CompletionQueue& queue, Classes classes, const BindOptions& options = {});
  Status Bind(CompletionCounter& counter, Classes classes);
  Status Bind(AddressVector& addresses);
  Status Bind(EventQueue& events);

  // Messages to one peer match in the order sent.
  Status Send(Peer to, const ConstBuffers& message, const SendOptions& options = {});
  // Receives match in the order posted.
  Status Receive(const Buffers& into, const ReceiveOptions& options = {});
  // Makes progress, and describes the message that such a receive would take. It fails with
  // kNotFound if there is none.
  Result<MessageInfo> Peek(const PeekOptions& options = {});
  // Drops a claimed message. Its send succeeds.
  Status Discard(Claim claim);

  Status Read(const Target& from, const Buffers& into, const RmaOptions& options = {});
  Status Write(const Target& to, const ConstBuffers& from, const RmaOptions& options = {});
  Status Atomic(const Target& target, const AtomicRequest& request, const RmaOptions& options = {});
  Status Read(const Region& from, uint64_t offset, const Buffers& into,
              const RmaOptions& options = {}) {
    return Read({from, offset}, into, options);
  }
  Status Write(const Region& to, uint64_t offset, const ConstBuffers& from,
               const RmaOptions& options = {}) {
    return Write({to, offset}, from, options);
  }

  // Ends with kCancelled the oldest operation with this context that has not begun, or else the
  // oldest that has. Its completion comes once its memory is safe, which waits for no peer. One
  // that had begun may have taken effect, in part or whole, or may yet, and a matched receive's
  // message is lost. It fails with kNotFound if there is no such operation, and with kBusy if that
  // is ending already.
  Status Cancel(uint64_t context);
  Status Cancel(uint64_t context, const CancelOptions& options);

  // Returns a key to part of a region of this node, for peers to use with this endpoint's address.
  // The gateway serves it, so this program need not poll. It takes no round trip.
  Result<uint64_t> Grant(const Region& region, const GrantOptions& options = {});
  // Refuses new accesses at once, and waits for those under way. After kTimedOut, call it again.
  Status Revoke(uint64_t grant, Timeout timeout = kForever);

  // Connections need an event queue, which gets their outcomes. A listener only takes requests:
  // each is accepted by another endpoint, of any Domain of the fabric, or rejected by the listener.
  Status Listen();
  Status Connect(const Address& listener, ConstBuffer data = {});
  Status Accept(const ConnectionRequest& request, ConstBuffer data = {});
  Status Reject(const ConnectionRequest& request, ConstBuffer data = {});
  // Does what Close does, but unfinished operations complete with kCancelled and can be polled.
  Status Shutdown(Timeout linger = kDefaultLinger);

  // Makes progress, fills in what the endpoint's own queue holds and returns the number.
  size_t Poll(std::span<Completion> completions);
  // Polls, but spins, yields and then sleeps until there is a completion. Returns 0 after
  // `timeout`.
  size_t Wait(std::span<Completion> completions, Timeout timeout = kForever);
  // Returns the next completion, or after `timeout` one with Operation::kNone and
  // ErrorCode::kTimedOut.
  Completion Wait(Timeout timeout = kForever);

  // Gives an event loop a descriptor that turns readable when there may be something to poll. Wait
  // for it only straight after ReadyToSleep has returned true; on false, poll and ask again.
  Result<int> Descriptor();
  bool ReadyToSleep();

  // Completed sends still arrive: the gateway takes them over. With a `linger`, it also waits that
  // long until they are on their peers' nodes, and returns kTimedOut if some are not yet. Other
  // operations are dropped. Their buffers are free on return, so it waits for a gateway that is
  // stopped and may still touch them.
  Status Close(Timeout linger = kDefaultLinger);

 private:
  friend class Domain;
  explicit Endpoint(std::unique_ptr<internal::EndpointState> state);

  template <typename Call>
  Status Post(const Trigger& trigger, Call call);
  template <typename Call>
  Status Reach(const Target& target, const RmaOptions& options, Call call);

  std::unique_ptr<internal::EndpointState> state_;
};

}  // namespace weft
