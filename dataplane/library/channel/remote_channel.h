#pragma once

#include <cstdint>
#include <string_view>

#include "dataplane/base/fifo.h"
#include "dataplane/library/channel/channel.h"
#include "dataplane/library/channel/credit_pool.h"
#include "dataplane/library/channel/library_routes.h"
#include "dataplane/library/channel/uplink_writer.h"

namespace weft {

// A channel to an endpoint of another node, through the uplink and two gateways.
//
// Gateways keep records in order but lose them when a connection or a process ends. So each record
// has a number, stays in the outbox until the peer's library acknowledges it, and is sent again
// when the route returns or a probe shows a gap. Acknowledgements bring the credit for more.
class RemoteChannel final : public Channel, private UplinkWriter::Source {
 public:
  // Bytes of the peer's ring that a channel may fill before it has been given any credit.
  static constexpr uint32_t kFirstWindow = 2 * kKiB;

  // How the channel presents its own endpoint, and where it counts that endpoint's sends.
  struct Self {
    std::string_view name;
    EndpointCounters& counters;
  };

  RemoteChannel(PeerState& peer, EndpointId peer_id, LibraryRoute& route, LibraryRoutes& routes,
                UplinkWriter& uplink, CreditPools& credits, Self self);
  ~RemoteChannel() override;

  // Answers a signal from a peer that has no channel and will get none.
  static void Refuse(RingWriter& ring, ChannelHeader signal);

  // The uplink's reader calls these. OnData returns what the listener's OnRecord does.
  bool OnData(ChannelListener& listener, const ChannelHeader& header, ConstBytes record);
  void OnSignal(ChannelListener& listener, const ChannelHeader& header, ConstBytes payload);
  void OnFlushed(const ChannelHeader& header);
  void OnRouteUp();
  void OnRouteFailed(ChannelListener& listener, const Status& cause);
  void OnPeerGone(ChannelListener& listener, const ChannelHeader& header);
  // Null until all the peer's records before `mark` have come.
  PeerState* PeerIfReceived(uint32_t mark) const {
    return SequenceBefore(expected_, mark) ? nullptr : &peer_;
  }

  Transport transport() const override { return route_.transport; }
  bool connected() const override { return route_.id != 0; }
  void Watch() override;
  bool HasRoom(size_t size) override;
  bool TrySend(RecordKind kind, Pressure tolerated, ConstBytes head, ConstBytes rest) override;
  Fit FitOf(uint64_t size) override;
  void SendPart(RecordKind kind, ConstBytes head, ConstBytes rest) override;
  bool has_outbox() const override { return true; }
  bool TryKeep(RecordKind kind, Pressure tolerated, ConstBytes head, ConstBytes rest) override;
  void CountSendLater(uint64_t bytes) override {
    ++uncounted_sends_;
    uncounted_bytes_ += bytes;
  }
  Pressure pressure() const override { return their_pressure_; }
  void SetPressure(Pressure pressure) override;
  uint32_t Mark() const override { return next_; }
  bool HasPassed(uint32_t mark) override;
  bool Flush() override;
  bool HasUndelivered() const override { return flushed_ != next_ && HasUnread(); }
  bool HasUnread() const override;
  Instant Tick(Instant now, bool in_use) override;

 private:
  struct Kept {
    uint16_t size = 0;
    RecordKind kind{};
  };

  // Sends the records that have credit, and the signal that is owed.
  bool CatchUp() override;
  // Puts our name first among the records. False if there is no room for it.
  bool Introduce();
  void AskForCredit();
  bool MaySend(size_t size, size_t beyond_window);
  void Keep(RecordKind kind, ConstBytes head, ConstBytes rest);
  bool TransmitNext();
  ChannelHeader Header(uint8_t kind, uint8_t flags) const;
  void OnHeader(ChannelListener& listener, const ChannelHeader& header);
  void OnAcknowledged(uint32_t until);
  void RenewCredit();
  // Schedules a signal with these flags.
  void Owe(uint8_t flags);
  // Starts to send again all that is unacknowledged.
  void Rewind();
  void RestartProbes();
  void CountEarlySends();

  PeerState& peer_;
  const EndpointId peer_id_;
  LibraryRoute& route_;
  LibraryRoutes& routes_;
  UplinkWriter& uplink_;
  const Self self_;

  // The sending side. Of its sequence numbers, acknowledged <= transmitted <= next.
  Outbox::Chain chain_;
  Fifo<Kept> kept_;  // The size and kind of each record in the chain.
  OutboxPosition transmitted_at_ = 0;
  uint32_t acknowledged_;
  uint32_t transmitted_;
  uint32_t next_;
  uint32_t flushed_;       // The records before this are on the peer's node.
  size_t kept_bytes_ = 0;  // Both counts are in bytes of the peer's ring, as the window is.
  size_t in_flight_bytes_ = 0;
  size_t bytes_since_asking_ = 0;  // Since we last asked for an acknowledgement.
  uint32_t window_ = kFirstWindow;
  uint32_t wanted_ = 0;  // The window that we have asked for since the last signal came.
  uint32_t replay_round_ = 0;
  Pressure their_pressure_ = Pressure::kNone;
  bool introduced_ = false;  // Our name is among the records.
  bool flushing_ = false;    // Records go without credit, as the peer may not be polling.
  bool flush_sent_ = false;
  Duration probe_interval_;
  Instant next_probe_ = kNever;
  uint64_t uncounted_sends_ = 0;
  uint64_t uncounted_bytes_ = 0;

  // The receiving side.
  uint32_t expected_;
  uint32_t expected_as_told_;  // What we last acknowledged.
  Credit credit_;              // What the peer may send.
  bool heard_ = false;         // A record has come since the last tick.
  bool in_touch_ = false;
  Instant last_heard_;
  Pressure our_pressure_ = Pressure::kNone;
  bool signal_owed_ = false;
  uint8_t owed_flags_ = 0;
  uint32_t probed_sequence_ = 0;
  uint32_t probed_round_ = 0;
};

}  // namespace weft
