#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <span>
#include <string>

#include "dataplane/base/unique_fd.h"
#include "dataplane/base/unix_socket.h"
#include "weft/status.h"

namespace weft::attach {

// One client's socket. Any thread may send, and none ever waits for the client.
//
// A request is read only while none is being handled and nothing waits to be sent. So a client
// that stops reading is no longer read either, and what waits for it is a few replies and one
// event for each of its endpoints.
class Connection {
 public:
  // `socket` is in `epoll` under `token`, with no events of interest yet.
  Connection(UniqueFd socket, int epoll, uint64_t token);

  // Sends now, or later with copies of `fds`. A failure means that nothing was sent or queued.
  Status Send(const std::string& bytes, std::span<const int> fds = {});
  // Sends now, or fails with kTryAgain.
  Status SendIfReading(const std::string& bytes, std::span<const int> fds);

  // The next request. Unless it fails, no other is read until Proceed.
  Result<Packet> Receive();
  void Proceed();

  // Sends what has waited. False if the socket is of no more use.
  bool Flush();

  // Sends what has waited beyond the socket's usual room, as nothing more will follow.
  void FlushLast();

  // Ends the connection as if the client had: it can still read what has been sent.
  void HangUp() const;
  bool hung_up() const;
  // The client's, when it connected, as the kernel tells it.
  Result<uint32_t> user_id() const;
  // Takes the socket out of the epoll set.
  void StopWatching() const;

 private:
  // Requires mutex_.
  void UpdateInterest();

  const UniqueFd socket_;
  const int epoll_;
  const uint64_t token_;
  std::mutex mutex_;
  std::deque<Packet> outbox_;
  bool handling_ = false;
  uint32_t interest_ = 0;
};

}  // namespace weft::attach
