// The destination's half of paced pulls: it says how much of a pull may be asked for, and when.
//
// With one busy domain and no limit, that is all of it at once. Otherwise bytes wait first for a
// turn from a source that paces, then for room in their domain's window, then for the FairQueue.
// Windows follow the weights, so those divide even a bottleneck whose rate nobody has stated.
#pragma once

#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "dataplane/gateway/fairness/fair_queue.h"
#include "dataplane/gateway/peer/peer_gateway.h"

namespace weft::gateway {

class PullPacer {
 public:
  // Called when a pull that was refused may ask again.
  using Resume = std::function<void(RequestId, PeerGateway&)>;

  // `receive_capacity` is that of the udp link.
  PullPacer(FairQueue& queue, size_t receive_capacity, Resume resume);

  // How many of `wanted` bytes the pull may ask for now. It has `rest` to ask for in all. This
  // sends nothing, so it may run within a connection's Transmit.
  uint64_t Allow(RequestId id, PeerGateway& peer, const SharePtr& domain, const PullSource& source,
                 uint64_t wanted, uint64_t rest);
  // Bytes that were allowed have come, or never will.
  void OnSettled(RequestId id, uint64_t bytes) {
    if (!pulls_.empty()) Settle(id, bytes);
  }
  void OnEnded(RequestId id) {
    if (!pulls_.empty()) Forget(id);
  }
  void OnTurn(const PeerGateway& peer, RequestId id, uint64_t bytes);

  // Returns the work done.
  size_t Poll() { return unsent_wishes_.empty() ? 0 : SendWishes(); }
  Instant NextDeadline() const { return unsent_wishes_.empty() ? kNever : Instant(); }

 private:
  struct Lane;
  struct Pull {
    RequestId id = 0;
    Lane* lane = nullptr;
    uint64_t awaiting_source = 0;
    uint64_t awaiting_queue = 0;
    uint64_t allowed = 0;    // And not yet taken.
    uint64_t unsettled = 0;  // Includes `allowed`.
    ListLinks<Pull> links;
  };
  // One domain's pulls from one peer. Each has a window, so a silent peer holds up no other.
  struct Lane {
    Lane(const SharePtr& domain, PeerGateway& source) : queue_entry(domain), peer(source) {}

    FairQueueEntry queue_entry;
    PeerGateway& peer;
    List<Pull, &Pull::links> ready;  // Those that await the queue.
    size_t pulls = 0;
    uint64_t unsettled = 0;
    uint64_t window = 1;          // As of its last turn.
    uint64_t bytes_of_first = 0;  // Since it came to the front.
  };
  using LanesOfDomain = std::map<const PeerGateway*, Lane>;
  using LanesOfFabric = std::map<const Share*, LanesOfDomain>;

  Pull& Add(RequestId id, PeerGateway& peer, const SharePtr& domain);
  void MakeReady(Pull& pull, uint64_t bytes);
  void ClaimIfRoom(Lane& lane);
  uint64_t WindowOf(const Lane& lane) const;
  uint64_t Serve(Lane& lane, uint64_t most);
  void Settle(RequestId id, uint64_t bytes);
  void Forget(RequestId id);
  size_t SendWishes();

  FairQueue& queue_;
  const uint64_t window_;  // Of all lanes together.
  Resume resume_;
  absl::node_hash_map<RequestId, Pull> pulls_;
  std::map<const Share*, LanesOfFabric> lanes_;
  std::vector<TurnWantedMessage> unsent_wishes_;
};

}  // namespace weft::gateway
