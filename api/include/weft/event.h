// News of peers and connections.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "weft/completion.h"
#include "weft/status.h"
#include "weft/types.h"

namespace weft {

namespace internal {
class EventQueueState;
}  // namespace internal

// Connect, Accept and Reject carry at most this much private data.
inline constexpr size_t kMaxConnectionData = 256;

// A listener's program passes this to Accept or Reject. It is plain bytes, and can be sent
// elsewhere.
struct ConnectionRequest {
  Address from;
  uint64_t number = 0;
};

struct Event {
  enum class Kind : uint8_t {
    kPeerUp = 0,             // A peer is in touch, for the first time or again.
    kPeerDown = 1,           // A peer is gone or out of reach; `status` says which.
    kInjectFailed = 2,       // An inject failed, or something else that had already completed.
    kConnectionRequest = 3,  // A listener gets this.
    kConnected = 4,          // Both ends get this.
    kConnectFailed = 5,      // `status` is kRejected, or why the other end could not be reached.
    kDisconnected = 6,       // The other end shut down, closed, died or is out of reach.
  };

  Kind kind = Kind::kPeerUp;
  uint32_t endpoint = 0;  // This is the endpoint's EndpointOptions::id.
  Peer peer;
  uint64_t user_id = kNoUserId;
  Address address;  // This is the peer's address.
  Status status;
  ConnectionRequest request;
  std::vector<std::byte> data;  // This is the other end's private data.
  uint64_t missed = 0;          // A full queue left out this many events of the first three kinds.
};

struct EventQueueOptions {
  // When it holds this many, listeners reject requests and news of peers is left out. The other
  // events of connections are always added.
  size_t size = 1024;
  // Whether it gets kPeerUp and kPeerDown. Endpoints then keep in touch with every peer they know.
  bool peer_events = true;
};

// Takes the events of any number of endpoints. Poll and Wait advance all of them.
class WEFT_API EventQueue {
 public:
  EventQueue();
  EventQueue(EventQueue&&) noexcept;
  EventQueue& operator=(EventQueue&&) noexcept;
  // The queue lasts until the endpoints that are bound to it have closed.
  ~EventQueue();

  std::optional<Event> Poll();
  // Fails with kTimedOut after `timeout`.
  Result<Event> Wait(Timeout timeout = kForever);
  // These work as Endpoint's methods of the same names do.
  Result<int> Descriptor();
  bool ReadyToSleep();

  // Fails with kBusy while an endpoint is bound to the queue.
  Status Close();

 private:
  friend class Domain;
  friend class Endpoint;
  explicit EventQueue(std::shared_ptr<internal::EventQueueState> state);

  std::shared_ptr<internal::EventQueueState> state_;
};

}  // namespace weft
