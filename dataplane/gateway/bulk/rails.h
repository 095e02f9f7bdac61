// The rails over which a shard reads by RDMA. It owns the reader that drives them, gives each
// connection its wide paths, keeps peers told of the rails' addresses, and reports failures.
#pragma once

#include <poll.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "dataplane/gateway/node/call_queue.h"
#include "dataplane/gateway/node/shared_state.h"
#include "dataplane/gateway/peer/peer_gateway.h"
#include "dataplane/link/rdma/rdma_reader.h"
#include "dataplane/link/rdma/read_peer.h"

namespace weft::gateway {

class Rails final : private ReadHandler {
 public:
  // Called within Poll, as ReadHandler::OnReadDone is.
  using ReadDone = std::function<void(uint64_t cookie, ErrorCode error)>;

  Rails(SharedState& shared, CallQueue& calls, ReadDone read_done)
      : shared_(shared), calls_(calls), read_done_(std::move(read_done)) {}

  // Until this has found a device that can read, no peer has reads().
  Status Open(const RdmaDevices& devices, const RdmaReaderOptions& options);
  // Blocks until no device writes any more. Reads that were under way are not reported.
  void Close() { reader_.reset(); }
  bool is_open() const { return reader_ != nullptr; }
  // These two need is_open(). Poll returns the work done.
  RdmaReader& reader() { return *reader_; }
  size_t Poll(Instant now) {
    if (now >= next_review_) AnnounceNewAddresses(now);
    return reader_->Poll(now);
  }

  void OnRouteUp(PeerGateway& peer);
  void OnRouteDown(PeerGateway& peer) { connections_.erase(&peer); }
  void OnRails(PeerGateway& peer, const RailsMessage& message, ConstBytes addresses);

  // Adds what to wait for. False if there is work already.
  bool PrepareToSleep(std::vector<pollfd>& sources);

 private:
  // Of one connection that has reads().
  struct Connection {
    uint64_t announced_version = 0;
    bool is_wide = false;                       // Our handles for the wide paths are made.
    bool peer_is_wide = false;                  // So are the peer's.
    std::optional<ReadPeer::Paths> wide_paths;  // They wait here until both are.
  };

  void Announce(PeerGateway& peer, Connection& connection);
  void AnnounceNewAddresses(Instant now);
  void MakeWidePaths(PeerGateway& peer);
  void AddWidePathsIfAgreed(const PeerGateway& peer, Connection& connection);

  void OnReadDone(uint64_t cookie, ErrorCode error) override { read_done_(cookie, error); }
  void OnRailEvent(const RailEvent& event) override;

  SharedState& shared_;
  CallQueue& calls_;
  ReadDone read_done_;
  std::map<PeerGateway*, Connection> connections_;
  Instant next_review_;
  std::unique_ptr<RdmaReader> reader_;
};

}  // namespace weft::gateway
