// The destination's half of paced pulls: it says how much of a pull may be asked for, and when.
//
// With one busy domain and no limit, that is all of it at once. Otherwise bytes wait first for a
// turn from a source that paces, then for room in their domain's window, then for the FairQueue.
// Windows follow the weights, so those divide even a bottleneck whose rate nobody has stated. They
// also follow the path, whose bytes take no room in any queue.
#pragma once

#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "dataplane/formats/gateway_messages.h"
#include "dataplane/gateway/fairness/fair_queue.h"

namespace weft::gateway {

struct PacedPull {
  RequestId id = 0;
  PeerIdentity peer = nullptr;
  bool peer_serves_reads = false;  // Bulk from it can come by RDMA read.
  const SharePtr& domain;
  uint64_t length = 0;
  uint64_t bytes_in_path = 0;  // What lately arrives from the peer in a round trip without queues.
  bool within_node = false;    // It comes from a sibling, and so takes nothing of the link.
};

class PullPacer {
 public:
  class Owner {
   public:
    // A pull that was refused may call Allow again.
    virtual void ResumePull(RequestId pull) = 0;
    // Asks the pull's source for a turn. The answer goes to OnTurn.
    virtual void RequestTurn(RequestId pull, uint64_t bytes) = 0;

   protected:
    ~Owner() = default;
  };

  // `receive_capacity` is that of the udp link.
  PullPacer(FairQueue& pulled, FairQueue& local, size_t receive_capacity, Owner& owner);

  // Says how many of `wanted` bytes the pull may ask for now, when it has `rest` to ask for in all.
  // This never calls the owner, so it may run within a connection's Transmit.
  uint64_t Allow(Instant now, const PacedPull& pull, uint64_t wanted, uint64_t rest);
  // Bytes that were allowed have come, or never will.
  void OnSettled(RequestId id, uint64_t bytes) {
    if (!pulls_.empty()) Settle(id, bytes);
  }
  // Forgets the pull. True if its source still owes it a turn, which the caller must then decline.
  [[nodiscard]] bool OnEnded(RequestId id) { return !pulls_.empty() && Forget(id); }

  // Pulls from a peer need turns until it says that it does not pace them.
  void SetPeerPaces(PeerIdentity peer, bool paces);
  void OnRouteDown(PeerIdentity peer) { SetPeerPaces(peer, true); }
  void OnTurn(PeerIdentity peer, RequestId id, uint64_t bytes);

  // Returns the work done.
  size_t Poll() { return unsent_requests_.empty() ? 0 : SendRequests(); }
  Instant NextDeadline() const { return unsent_requests_.empty() ? kNever : Instant(); }
  bool empty() const { return pulls_.empty() && windows_.empty(); }

 private:
  struct Window;
  // A pull's bytes pass through the first three of these counts in order.
  struct PacedBytes {
    RequestId id = 0;
    Window* window = nullptr;
    uint64_t awaiting_source = 0;
    uint64_t awaiting_queue = 0;
    uint64_t allowed = 0;    // The pull has yet to take these.
    uint64_t unsettled = 0;  // These are allowed or under way.
    ListLinks<PacedBytes> links;
  };
  // One domain's pulls from one peer have a window of their own, so a silent peer holds up no
  // other.
  struct Window {
    Window(const PacedPull& first, FairQueue& its_queue)
        : queue(its_queue),
          queue_entry(first.domain),
          peer(first.peer),
          serves_reads(first.peer_serves_reads) {}

    FairQueue& queue;
    FairQueueEntry queue_entry;
    const PeerIdentity peer;
    const bool serves_reads;
    List<PacedBytes, &PacedBytes::links> ready;  // The pulls that have bytes awaiting the queue.
    size_t pulls = 0;
    uint64_t unsettled = 0;
    uint64_t bytes_in_path = 0;   // As the latest of its pulls gave it.
    uint64_t size = 1;            // It is worked out again at each turn.
    uint64_t bytes_of_first = 0;  // What the first ready pull has had since it came to the front.
  };
  using WindowsOfDomain = std::map<PeerIdentity, Window>;
  using WindowsOfFabric = std::map<const Share*, WindowsOfDomain>;

  FairQueue& QueueOf(const PacedPull& pull) const { return pull.within_node ? local_ : pulled_; }
  PacedBytes& Add(const PacedPull& pull);
  static void MakeReady(PacedBytes& pull, uint64_t bytes);
  static void EnqueueIfRoom(Window& window);
  uint64_t SizeOf(Instant now, const Window& window) const;
  uint64_t Serve(Instant now, Window& window, uint64_t most);
  void Settle(RequestId id, uint64_t bytes);
  bool Forget(RequestId id);
  size_t SendRequests();

  FairQueue& pulled_;
  FairQueue& local_;
  const uint64_t total_window_;
  Owner& owner_;
  absl::node_hash_map<RequestId, PacedBytes> pulls_;
  std::map<const Share*, WindowsOfFabric> windows_;
  std::set<PeerIdentity> unpaced_peers_;
  std::vector<std::pair<RequestId, uint64_t>> unsent_requests_;
};

}  // namespace weft::gateway
