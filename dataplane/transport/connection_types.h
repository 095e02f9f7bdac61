// What a Connection and its owner exchange.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <memory>

#include "dataplane/base/bytes.h"
#include "dataplane/base/clock.h"
#include "dataplane/base/split_bytes.h"
#include "dataplane/base/statistic.h"
#include "dataplane/formats/handshake.h"
#include "dataplane/formats/pull_source.h"
#include "dataplane/transport/pull_room.h"
#include "dataplane/transport/rivals.h"
#include "weft/status.h"

namespace weft {

inline constexpr size_t kMaxMessageSize = 64 * kKiB;
// A message that arrives split has at least this much in its front, so that its head is whole.
inline constexpr size_t kMinMessageFront = 64;
// Messages that the peer has yet to acknowledge, with four bytes of framing each. A long path that
// has more than half of this in flight raises the bound.
inline constexpr size_t kMaxQueuedMessageBytes = 2 * kMiB;
// Pulls of one connection that have started and not ended.
inline constexpr size_t kMaxPulls = 65536;

struct ConnectionOptions {
  ConnectionId local_id = 0;        // Arriving packets carry it.
  ConnectionId remote_id = 0;       // Departing packets carry it, and so does the peer's reset.
  size_t max_datagram_size = 1452;  // From Link::MaxDatagramSize().
  size_t trailer_size = 0;          // What the link adds to each datagram, beyond that size.
  Duration heartbeat_interval = std::chrono::seconds(1);
  // The link delivers all that it accepts, or reports an error on which the owner ends the
  // connection. So nothing is sent twice, and only the receiver's credit limits the sender. Both
  // ends must agree, and the owner transmits nothing before the peer can receive it.
  bool reliable = false;
  size_t flows = 1;         // From Link::flows().
  Duration clock_offset{};  // Added to an Instant, it gives the time of day.
  // Connections to the same peer share this.
  std::shared_ptr<Rivals> rivals = std::make_shared<Rivals>();
};

enum class ConnectionState : uint8_t {
  kOpen,
  kClosed,          // SayGoodbye() was called.
  kPeerClosed,      // The peer said goodbye.
  kPeerRestarting,  // The peer said goodbye, and that it will be back.
  kReset,           // The peer does not know this connection.
  kBroken,          // The peer's stream made no sense, or the packet numbers ran out.
};

enum class GoodbyeReason : uint8_t { kClosing = 0, kRestarting = 1 };

// The caller's name for a pull. No two in progress on one connection have the same.
using PullId = uint64_t;

// Consecutive bytes of a pull, still lying in the datagrams that brought them.
struct PullData {
  uint64_t offset = 0;  // From the start of the pull. `offset + size` is within its length.
  size_t size = 0;
  const std::byte* first_piece = nullptr;
  size_t piece_size = 0;
  size_t stride = 0;

  // `destination` is where the pull's first byte belongs. This only copies, so a SIGBUS handler may
  // jump out of it.
  void CopyTo(std::byte* destination) const {
    std::byte* to = destination + offset;
    for (size_t done = 0, from = 0; done < size; done += piece_size, from += stride) {
      std::memcpy(to + done, first_piece + from, std::min(piece_size, size - done));
    }
  }
};

// The owner's side of one connection. The first three run within Receive(), and may call
// SendMessage(), StartPull() and CancelPull(). The others run within Transmit(), and may call
// nothing of the connection. None may destroy it.
class ConnectionHandler {
 public:
  virtual ~ConnectionHandler() = default;

  // Each message once, in the order sent. The bytes last until the call returns.
  virtual void OnMessage(const SplitBytes& message) = 0;

  // Finds the destination and calls data.CopyTo(). Parts come in any order, and may repeat. An
  // error ends the pull with that error.
  virtual ErrorCode OnPullData(PullId id, const PullData& data) = 0;

  // Once for each pull, unless it is cancelled or the connection ends first.
  virtual void OnPullDone(PullId id, ErrorCode error) = 0;

  // Checks the whole of a range that the peer pulls (all of `source` is untrusted), and fills all
  // of `room` from it, which is empty for a pull of nothing. It is called for every burst. An error
  // ends the pull with that error, and nothing in the room is sent.
  virtual ErrorCode ReadSource(const PullSource& source, const PullRoom& room) = 0;

  // For accounting: `bytes` more of `source` have left. Retransmissions are not reported.
  virtual void OnSourceRead(const PullSource& source, uint64_t bytes) = 0;

  // How many of `wanted` more bytes of a pull may be asked for now, of the `rest` that are not yet.
  // After 0, the pull waits for Connection::ResumePull().
  virtual uint64_t AllowPull(PullId /*id*/, uint64_t wanted, uint64_t /*rest*/) { return wanted; }
};

// Kept by the owner, so that they can outlast a connection. Any thread may read them.
struct ConnectionCounters {
  Statistic packets_sent;
  Statistic bytes_sent;
  Statistic packets_received;
  Statistic bytes_received;
  Statistic packets_retransmitted;
  Statistic duplicate_packets;
  Statistic rejected_packets;  // Malformed, or beyond what was asked for.
  Statistic forged_packets;    // Their seal was missing or wrong.
  Statistic tail_probes;
  Statistic black_holes;

  // Gauges.
  Statistic smoothed_rtt_ns;
  Statistic min_rtt_ns;
  Statistic congestion_window_bytes;
  Statistic flows;          // How many it has spread over, or 0 if it has never been that fast.
  Statistic datagram_size;  // The path's MTU, less the link's own headers.
};

}  // namespace weft
