// The source's half of paced pulls. Bulk leaves when its destination asks, so a gateway that limits
// what it sends has its peers ask for turns first, and hands those out as its FairQueue allows.
#pragma once

#include <map>
#include <utility>

#include "dataplane/gateway/fairness/fair_queue.h"
#include "dataplane/gateway/peer/peer_gateway.h"

namespace weft::gateway {

class SourcePacer {
 public:
  explicit SourcePacer(FairQueue& queue) : queue_(queue) {}

  // Tells the peer whether its pulls need turns.
  static void Announce(PeerGateway& peer, bool paces);
  // `domain` owns the source, and is null if there is no such source. No bytes withdraws the wish.
  void OnWanted(PeerGateway& peer, RequestId pull, uint64_t bytes, const SharePtr& domain);
  void OnRouteDown(const PeerGateway& peer) { peers_.erase(&peer); }

 private:
  struct Lane;
  struct Wish {
    RequestId pull = 0;
    uint64_t bytes = 0;
    Lane* lane = nullptr;
    ListLinks<Wish> links;
  };
  // One peer's wishes for one domain's memory.
  struct Lane {
    explicit Lane(const SharePtr& domain) : queue_entry(domain) {}

    FairQueueEntry queue_entry;
    List<Wish, &Wish::links> wishes;
    uint64_t bytes_of_first = 0;  // Since it came to the front.
  };
  struct Peer {
    std::map<RequestId, Wish> wishes;
    std::map<const Share*, Lane> lanes;
  };

  uint64_t Serve(PeerGateway& peer, Lane& lane, uint64_t most);
  static void Erase(Peer& state, Wish& wish);

  FairQueue& queue_;
  std::map<const PeerGateway*, Peer> peers_;
};

}  // namespace weft::gateway
