#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "weft/region.h"
#include "weft/status.h"
#include "weft/types.h"

namespace weft {

namespace internal {
class EndpointState;
}  // namespace internal

struct EndpointOptions {
  // The name within the domain. Empty: the gateway chooses one.
  std::string name;
  Capabilities capabilities = Capabilities::kAll;
  // How many sends, reads and writes, and how many receives, may be unfinished or unpolled.
  uint32_t send_queue_size = 1024;
  uint32_t receive_queue_size = 1024;
};

struct SendOptions {
  // Tagged messages match only tagged receives, and untagged ones only untagged receives.
  std::optional<uint64_t> tag;
  uint64_t context = 0;
};

struct ReceiveOptions {
  std::optional<uint64_t> tag;
  // Bits of the tag that need not match.
  uint64_t ignore = 0;
  Peer from = kAnyPeer;
  uint64_t context = 0;
};

struct RmaOptions {
  uint64_t context = 0;
};

struct PeerInfo {
  // "F/D/E", or "HOST:PORT/F/D/E" on another node. Until the peer's name is known, its number.
  std::string name;
  Address address;
  // kNone while there is no route to the peer.
  Transport transport = Transport::kNone;
};

// Sends and receives messages, and reads and writes regions. One thread at a time may use it.
//
// Send, Receive, Read and Write never block. If one returns ok, the operation ends in exactly one
// Completion, and its buffer belongs to Weft until then. Otherwise nothing was accepted.
// Operations advance while the program calls Poll or Wait.
class WEFT_API Endpoint {
 public:
  static constexpr Timeout kDefaultResolveTimeout = std::chrono::seconds(10);
  static constexpr Timeout kDefaultLinger = std::chrono::seconds(5);

  Endpoint();
  Endpoint(Endpoint&&) noexcept;
  Endpoint& operator=(Endpoint&&) noexcept;
  ~Endpoint();

  // "F/D/E".
  const std::string& name() const;
  Address address() const;

  // Finds "E" in this domain, "F/D/E" on this node or "HOST:PORT/F/D/E" on another, waiting up to
  // `timeout` for a program to open it. After that program restarts, resolve the name again.
  Result<Peer> Resolve(std::string_view name, Timeout timeout = kDefaultResolveTimeout);
  // Takes an address that came by other means. Never blocks.
  Result<Peer> Resolve(const Address& address);
  Result<PeerInfo> Describe(Peer peer) const;

  // Messages to one peer match in the order sent. A send completes when its buffer is free again.
  Status Send(Peer to, ConstBuffer message, const SendOptions& options = {});
  // Receives match in the order posted.
  Status Receive(Buffer into, const ReceiveOptions& options = {});

  // Reads and writes are not ordered with each other or with messages. A write completes when its
  // bytes are in the region.
  Status Read(const Region& from, uint64_t offset, Buffer into, const RmaOptions& options = {});
  Status Write(const Region& to, uint64_t offset, ConstBuffer from, const RmaOptions& options = {});

  // Makes progress, fills in the completions that are ready and returns their number.
  size_t Poll(std::span<Completion> completions);
  // The same, but spins, yields and then sleeps until there is one. Returns 0 after `timeout`.
  size_t Wait(std::span<Completion> completions, Timeout timeout = kForever);
  // The next completion. After `timeout`, one with Operation::kNone and ErrorCode::kTimedOut.
  Completion Wait(Timeout timeout = kForever);

  // Waits up to `linger` until completed sends have reached their peers, and returns kTimedOut if
  // some have not. Unfinished operations are dropped, and their buffers are free on return.
  Status Close(Timeout linger = kDefaultLinger);

 private:
  friend class Domain;
  explicit Endpoint(std::unique_ptr<internal::EndpointState> state);

  std::unique_ptr<internal::EndpointState> state_;
};

}  // namespace weft
