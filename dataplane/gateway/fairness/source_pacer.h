// The source's half of paced pulls. Bulk leaves when its destination asks, so a gateway that limits
// what it sends has its peers ask for turns first, and hands those out as its FairQueue allows.
#pragma once

#include <functional>
#include <map>

#include "dataplane/formats/gateway_messages.h"
#include "dataplane/gateway/fairness/fair_queue.h"

namespace weft::gateway {

class SourcePacer {
 public:
  // Tells a peer that it may ask for so many more bytes of one of its pulls.
  using GiveTurn = std::function<void(RequestId pull, uint64_t bytes)>;

  SourcePacer(FairQueue& queue, size_t most_requests_of_peer)
      : queue_(queue), most_requests_of_peer_(most_requests_of_peer) {}

  // `share` is that of the source's domain, or null if there is no such source. Asking for no bytes
  // withdraws the request. `give_turn` is called now, or else kept until OnRouteDown. False if the
  // peer has too many requests waiting.
  [[nodiscard]] bool OnTurnWanted(PeerIdentity identity, RequestId pull, uint64_t bytes,
                                  const SharePtr& share, GiveTurn give_turn);
  void OnRouteDown(PeerIdentity peer) { peers_.erase(peer); }
  size_t waiting_requests() const;

 private:
  struct DomainRequests;
  struct TurnRequest {
    RequestId pull = 0;
    uint64_t bytes = 0;
    DomainRequests* domain = nullptr;
    ListLinks<TurnRequest> links;
  };
  // One peer's requests for one domain's memory, in the order in which they are served.
  struct DomainRequests {
    explicit DomainRequests(const SharePtr& domain) : queue_entry(domain) {}

    FairQueueEntry queue_entry;
    List<TurnRequest, &TurnRequest::links> waiting;
    uint64_t bytes_of_first = 0;  // What the first request has had since it came to the front.
  };
  struct PeerRequests {
    GiveTurn give_turn;
    std::map<RequestId, TurnRequest> by_pull;
    std::map<const Share*, DomainRequests> by_domain;
  };

  uint64_t Serve(PeerRequests& peer, DomainRequests& domain, uint64_t most);
  static void Erase(PeerRequests& peer, TurnRequest& request);

  FairQueue& queue_;
  const size_t most_requests_of_peer_;
  std::map<PeerIdentity, PeerRequests> peers_;
};

}  // namespace weft::gateway
