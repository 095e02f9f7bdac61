// Makes datagrams into a reliable connection to one peer, which carries an ordered stream of
// messages and pulls of bulk memory. Nothing in this folder owns a socket, a thread or a clock.
// docs/wire-protocol.md describes what it sends.
//
//   for (IncomingBurst burst : link.Receive()) {
//     while (auto run = TakeRun(burst)) Find(*run).Receive(now, *run);  // Or SendReset().
//   }
//   ... SendMessage(), StartPull() ...
//   if (connection.NextDeadline() <= now) connection.Transmit(now, link, address);
//   if (connection.state() != ConnectionState::kOpen) ... destroy it ...
//
// May use: dataplane/base, dataplane/formats, dataplane/link, api/include.
#pragma once

#include <algorithm>
#include <cstdint>

#include "dataplane/base/bytes.h"
#include "dataplane/base/check.h"
#include "dataplane/base/clock.h"
#include "dataplane/link/link.h"
#include "dataplane/transport/connection_types.h"
#include "dataplane/transport/dispatch.h"
#include "dataplane/transport/puller.h"
#include "dataplane/transport/transmitter.h"
#include "dataplane/transport/transport_resources.h"

namespace weft {

// Destroying it drops all messages and pulls, and calls no handler.
class Connection {
 public:
  // The references must outlive the connection.
  Connection(const ConnectionOptions& options, ConnectionHandler& handler,
             TransportResources& resources, Tenant& tenant, ConnectionCounters& counters,
             Instant now);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  // Queues `head` and `body` as one message of at most kMaxMessageSize bytes. False if the queue
  // is full or the connection has ended.
  [[nodiscard]] bool SendMessage(ConstBytes head, ConstBytes body = {}) {
    return SendParts(head, {&body, 1});
  }
  [[nodiscard]] bool SendParts(ConstBytes head, ByteParts body) {
    const size_t size = head.size() + SizeOf(body);
    WEFT_CHECK(size <= kMaxMessageSize);
    if (static_cast<int64_t>(size) > message_room()) return false;
    sender_.Append(wire::RecordKind::kMessage, head, body);
    WakeUp();
    return true;
  }
  // A message of up to this size would be accepted now. Negative if none would.
  int64_t message_room() const { return is_open() ? sender_.message_room() : -1; }
  // Whether the path is ready for more messages. Beyond this they would only wait here, where none
  // can pass another.
  bool wants_messages() const {
    return sender_.unsent() < transmitter_.stream_backlog_wanted() &&
           message_room() >= static_cast<int64_t>(kMaxMessageSize);
  }
  // The round trip of the path without its queues. It is zero until it has been measured.
  Duration min_round_trip() const { return transmitter_.least_round_trip(); }
  // About how many bytes of this end's pulls the path holds.
  uint64_t bulk_in_path() const { return puller_.bytes_in_path(); }
  // Once acknowledged_position() reaches what queued_position() was, the peer's handler has had
  // every message queued until then.
  uint64_t queued_position() const { return sender_.queued(); }
  uint64_t acknowledged_position() const { return sender_.acknowledged(); }
  bool all_acknowledged() const { return acknowledged_position() == queued_position(); }

  // The peer resolves `source` after it has had the messages queued so far, even if the length is
  // 0. False if kMaxPulls are in progress, `id` is in use or the connection has ended.
  [[nodiscard]] bool StartPull(PullId id, const PullSource& source);
  // The handler hears no more of this pull, not even OnPullDone(). False if it was not in progress.
  bool CancelPull(PullId id);
  // The handler's AllowPull() is asked again, if it has refused this pull.
  void ResumePull(PullId id);

  void Receive(Instant now, const PacketRun& run);
  // Runs the timers and sends a bounded batch.
  void Transmit(Instant now, Link& link, const LinkAddress& to);
  // When Transmit() is next due: in the past while there may be something to send, and kNever once
  // the connection has ended. Every call that is not const can change it.
  Instant NextDeadline() const {
    return is_open() ? std::max(deadline_, transmitter_.blocked_until()) : kNever;
  }

  // Ends the connection at once: wait for all_acknowledged() first if that matters. The goodbye is
  // sent a few times and never acknowledged.
  void SayGoodbye(GoodbyeReason reason, Link& link, const LinkAddress& to);

  ConnectionState state() const { return state_; }
  const ConnectionOptions& options() const { return options_; }
  // When a new packet last came, and when one last showed that the peer hears us. Both begin at
  // the time of construction, and heartbeats keep both fresh. The owner decides when to give up.
  Instant last_heard() const { return last_heard_; }
  Instant last_acknowledged() const { return transmitter_.last_acknowledged(); }

 private:
  bool is_open() const { return state_ == ConnectionState::kOpen; }
  void WakeUp() { deadline_ = Instant(); }

  // Each returns how many packets from the front of `bytes` it accepted. 0 rejects the first.
  size_t ReceivePackets(const wire::PacketHeader& header, ConstBytes bytes, size_t datagram_size);
  size_t ReceiveBulk(ConstBytes bytes, size_t datagram_size);
  size_t ReceiveFrames(const wire::PacketHeader& header, ConstBytes bytes, size_t datagram_size);
  void Accept(const wire::PacketHeader& header, size_t packets, bool needs_ack);
  bool ReceiveRecord(wire::RecordKind kind, ConstBytes record);

  const ConnectionOptions options_;
  ConnectionHandler& handler_;
  ConnectionCounters& counters_;
  ConnectionState state_ = ConnectionState::kOpen;
  Instant now_;  // The time of the latest call that was given one.
  Instant deadline_;
  Instant last_heard_;

  StreamSender sender_;
  StreamReceiver receiver_;
  Puller puller_;
  PullServer server_;
  ReceivedPackets arrivals_;
  Transmitter transmitter_;
};

}  // namespace weft
