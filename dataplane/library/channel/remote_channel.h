#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "dataplane/base/fifo.h"
#include "dataplane/library/channel/channel.h"
#include "dataplane/library/channel/outbox.h"
#include "dataplane/library/channel/route.h"
#include "dataplane/ring/ring.h"

namespace weft {

class Uplink;

// A channel to an endpoint of another node, through the uplink and two gateways.
//
// Gateways keep records in order but lose them when a connection or a process ends. So each record
// has a number, stays in the outbox until the peer's library acknowledges it, and is sent again
// when the route returns or a probe shows a gap. Acknowledgements bring the credit for more.
class RemoteChannel final : public Channel {
 public:
  // Bytes of the peer's ring that a channel may fill before it has been granted any.
  static constexpr uint32_t kFirstWindow = 2 * kKiB;

  RemoteChannel(ChannelEvents& events, PeerState& peer, Uplink& uplink, LibraryRoute& route,
                EndpointId peer_id);
  ~RemoteChannel() override;

  // Answers a signal from a peer that has no channel and will get none.
  static void Refuse(RingWriter& ring, ChannelHeader signal);

  bool Serves(const ChannelHeader& header) const {
    return header.peer == peer_id_ && header.route == route_.id && route_.id != 0;
  }

  // From the uplink. OnData returns what ChannelEvents::OnRecord does.
  bool OnData(const ChannelHeader& header, ConstBytes record);
  void OnSignal(const ChannelHeader& header, ConstBytes payload);
  void OnFlushed(const ChannelHeader& header);
  void OnRouteUp();
  void OnRouteFailed(const Status& cause);
  void OnPeerGone(const ChannelHeader& header);
  // Whether messages of ours are not known to have reached the peer's node.
  bool HasUndelivered() const { return flushed_ != next_ && HasUnread(); }
  // Counts a send that completed before there was a route, once its transport is known.
  void CountLater(uint64_t bytes) {
    ++uncounted_sends_;
    uncounted_bytes_ += bytes;
  }
  // Sends what is owed, and the records that have credit. False if the up ring is full.
  bool CatchUp();

  Transport transport() const override { return route_.transport; }
  bool TrySend(RecordKind kind, Pressure tolerated, ConstBytes head, ConstBytes rest) override;
  bool TryKeep(RecordKind kind, Pressure tolerated, ConstBytes head, ConstBytes rest) override;
  bool connected() const override { return route_.id != 0; }
  bool HasRoom(size_t size) override;
  void Watch() override;
  Pressure pressure() const override { return their_pressure_; }
  void SetPressure(Pressure pressure) override;
  std::optional<Loan> LendInPlace(Op& send, bool announcing) override;
  std::optional<Loan> LendCopy(Op& send) override;
  bool Reclaim(const Op& send, uint64_t key) override;
  void Recall(Op& send) override;
  Fetched Fetch(const Loan& loan, Op& receive) override;
  // Its sender takes it back on hearing that the receive has failed.
  void Skip(const Loan& /*loan*/) override {}
  uint32_t Mark() const override { return next_; }
  bool HasPassed(uint32_t mark) override;
  bool Flush() override;
  bool HasUnread() const override;
  Instant Tick(Instant now, bool in_use) override;

  ListLinks<RemoteChannel> links;  // In the uplink's list of those that must catch up.

 private:
  struct Lent {
    uint64_t offer;
    uint64_t send_id;
    std::optional<uint64_t> slot;
  };

  struct Kept {
    uint16_t size = 0;
    RecordKind kind{};
  };

  // Puts our name first among the records. False if there is no room for it.
  bool Introduce();
  void AskForCredit();
  bool MaySend(size_t size, size_t beyond_window);
  void Keep(RecordKind kind, ConstBytes head, ConstBytes rest);
  bool TransmitNext();
  ChannelHeader Header(uint8_t kind, uint8_t flags) const;
  void OnHeader(const ChannelHeader& header);
  void OnAcknowledged(uint32_t until);
  void Owe(uint8_t flags);
  void Rewind();
  void RestartProbes();
  void CountEarlySends();

  ChannelEvents& events_;
  PeerState& peer_;
  Uplink& uplink_;
  LibraryRoute& route_;
  const EndpointId peer_id_;

  // Sending, where acknowledged <= transmitted <= next.
  Outbox::Chain chain_;
  Fifo<Kept> kept_;  // The chain's records.
  OutboxPosition transmitted_at_ = 0;
  uint32_t acknowledged_;
  uint32_t transmitted_;
  uint32_t next_;
  uint32_t flushed_;
  size_t kept_bytes_ = 0;  // These two count as the window does.
  size_t in_flight_bytes_ = 0;
  size_t bytes_since_asking_ = 0;  // For an acknowledgement.
  uint32_t window_ = kFirstWindow;
  uint32_t replay_round_ = 0;
  Pressure their_pressure_ = Pressure::kNone;
  bool introduced_ = false;  // Our name is among the records.
  bool flushing_ = false;    // Records go without credit, as the peer may not be polling.
  bool flush_sent_ = false;
  Duration probe_interval_;
  Instant next_probe_ = kNever;
  uint64_t uncounted_sends_ = 0;
  uint64_t uncounted_bytes_ = 0;

  // Receiving.
  uint32_t expected_;
  uint32_t expected_as_told_;
  uint32_t credit_ = 0;  // From the uplink's pool.
  bool heard_ = false;   // Since the last tick.
  bool in_touch_ = false;
  Instant last_heard_;
  Pressure our_pressure_ = Pressure::kNone;
  bool signal_owed_ = false;
  uint8_t owed_flags_ = 0;
  uint32_t probed_sequence_ = 0;
  uint32_t probed_round_ = 0;

  std::vector<Lent> lent_;
  size_t slots_lent_ = 0;
};

}  // namespace weft
