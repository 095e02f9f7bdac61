#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <span>
#include <string>

#include "dataplane/base/unique_fd.h"
#include "dataplane/base/unix_socket.h"
#include "service/resources/sharing/shared_resources.h"
#include "weft/status.h"

namespace weft::attach {

// One client's socket. Any thread may send, and none ever waits for the client.
//
// A request is read only while none is being handled and nothing waits to be sent. So a client
// that stops reading is no longer read either, and what waits for it is a few replies and one
// event for each of its endpoints.
class ClientSocket {
 public:
  // `socket` is in `epoll` under `token`, with no events of interest yet.
  ClientSocket(UniqueFd socket, int epoll, uint64_t token);

  // From now on, packets with descriptors count against the fabric's share until they are read.
  void ChargeTo(SharedResources& shared, FabricId fabric);
  // Gives that share back, if the client has read all that was sent.
  void ForgetRead();

  // Sends now, or later with copies of `fds`. A failure means that nothing was sent or queued.
  Status Send(const std::string& bytes, std::span<const int> fds = {});
  // Sends now or not at all. It fails with kTryAgain if the socket is full, or if the fabric's
  // clients have left too many descriptors unread.
  Status SendIfReading(const std::string& bytes, std::span<const int> fds);

  // Whether a packet waits for room in the socket.
  bool IsFull() const;

  // Reads the next request. If that succeeds, no other is read until Proceed.
  Result<Packet> Receive();
  // Leaves the next request in the socket until Proceed.
  void Pause();
  void Proceed();
  // Whether a request is being handled, or the first one has arrived and is still unread.
  bool AwaitsAnswer() const;

  // Sends what has waited, and returns false if the socket is of no more use.
  bool Flush();

  // Sends what has waited beyond the socket's usual room, as nothing more will follow.
  void FlushLast();

  // Ends the connection as if the client had: it can still read what has been sent.
  void HangUp() const;
  bool hung_up() const;
  // Returns the user id that the client had when it connected, as the kernel tells it.
  Result<uint32_t> user_id() const;
  // Takes the socket out of the epoll set.
  void StopWatching() const;

 private:
  // These require mutex_.
  Status Transmit(const std::string& bytes, std::span<const int> fds);
  void UpdateInterest();

  const UniqueFd socket_;
  const int epoll_;
  const uint64_t token_;
  mutable std::mutex mutex_;
  std::deque<Packet> outbox_;
  SharedResources* shared_ = nullptr;
  FabricId fabric_ = 0;
  uint64_t unread_packets_ = 0;
  Holding unread_;
  bool handling_ = false;
  bool has_spoken_ = false;
  uint32_t interest_ = 0;
};

}  // namespace weft::attach
