// The rails over which this gateway reads by RDMA. It owns the reader that drives them, keeps peers
// told of their addresses, and reports their failures.
#pragma once

#include <poll.h>

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "dataplane/gateway/node/events.h"
#include "dataplane/gateway/peer/peer_table.h"
#include "dataplane/link/rdma/rdma_reader.h"

namespace weft::gateway {

class Rails final : private ReadHandler {
 public:
  // Called within Poll, as ReadHandler::OnReadDone is.
  using ReadDone = std::function<void(uint64_t cookie, ErrorCode error)>;

  Rails(PeerTable& peers, Events& events, ReadDone read_done)
      : peers_(peers), events_(events), read_done_(std::move(read_done)) {}

  // Until this has found a device that can read, no peer has reads().
  Status Open(const RdmaDevices& devices, const RdmaReaderOptions& options);
  // Blocks until no device writes any more. Reads that were under way are not reported.
  void Close();
  bool is_open() const { return reader_ != nullptr; }
  // These two need is_open(). Poll returns the work done.
  RdmaReader& reader() { return *reader_; }
  size_t Poll(Instant now);

  // Tells the peer the addresses of our rails, if the two read from each other.
  static void AnnounceTo(PeerGateway& peer);
  void OnRails(PeerGateway& peer, ConstBytes addresses);

  Instant NextDeadline() const { return peers_.links().ports().empty() ? kNever : next_check_; }
  // Adds what to wait for. False if there is work already.
  bool PrepareToSleep(std::vector<pollfd>& sources);
  std::vector<ReadPollerLoad> poller_loads() const {
    return is_open() ? reader_->poller_loads() : std::vector<ReadPollerLoad>();
  }

 private:
  void OnReadProgress(uint64_t /*cookie*/, uint64_t /*bytes*/) override {}
  void OnReadDone(uint64_t cookie, ErrorCode error) override { read_done_(cookie, error); }
  void OnRailEvent(const RailEvent& event) override;

  PeerTable& peers_;
  Events& events_;
  ReadDone read_done_;
  Instant next_check_ = kNever;
  std::unique_ptr<RdmaReader> reader_;
};

}  // namespace weft::gateway
