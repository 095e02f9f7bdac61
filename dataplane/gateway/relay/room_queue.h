// The work that waits for room on the connections to peers.
//
// Nothing can pass what a connection has been given, so it is given only what soon leaves. The rest
// waits here, and takes its turns in the fair queue while its peer has room.
#pragma once

#include <map>

#include "dataplane/base/list.h"
#include "dataplane/gateway/fairness/fair_queue.h"
#include "dataplane/gateway/peer/peer_gateway.h"

namespace weft::gateway {

class RoomQueue {
  struct Waiters;

 public:
  // One domain's work for one peer. It leaves the queue when it is destroyed.
  class Entry {
   public:
    // `serve` is called as a FairQueueEntry's is, and only while the peer has room.
    Entry(RoomQueue& queue, PeerGateway& peer, SharePtr domain, FairQueueEntry::Serve serve);
    ~Entry() { Leave(); }

    const SharePtr& domain() const { return turn_.domain(); }
    // Does nothing if it is waiting already.
    void Join();

   private:
    friend class RoomQueue;

    void Leave();
    uint64_t TakeTurn(Instant now, uint64_t most);

    RoomQueue& queue_;
    PeerGateway& peer_;
    const FairQueueEntry::Serve serve_;
    FairQueueEntry turn_;
    Waiters* among_ = nullptr;
    ListLinks<Entry> links_;
  };

  explicit RoomQueue(FairQueue& sent) : sent_(sent) {}

  // Lets in the work of the peers that have room again. The fair queue should be polled next.
  void Poll() {
    if (!by_peer_.empty()) [[unlikely]] {
      AdmitAll();
    }
  }
  Instant NextDeadline() const;
  // Whether work waits for a peer that is up.
  bool busy() const;

 private:
  struct Waiters {
    List<Entry, &Entry::links_> entries;
    bool admitted = false;  // All of them are in the fair queue. Otherwise none is.
  };

  void AdmitAll();
  void SetAdmitted(Waiters& waiters, bool admitted);

  FairQueue& sent_;
  // A peer that has no waiters may be gone.
  std::map<const PeerGateway*, Waiters> by_peer_;
};

}  // namespace weft::gateway
