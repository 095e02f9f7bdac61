#pragma once

#include <cstdint>

#include "dataplane/base/pool.h"
#include "dataplane/formats/atomics.h"
#include "dataplane/library/channel/route.h"
#include "dataplane/ring/ring.h"

namespace weft {

class AtomicEvents {
 public:
  // `fetched` is as long as the gateway made it.
  virtual void OnAtomicDone(Op& op, ErrorCode error, ConstBytes fetched) = 0;

 protected:
  ~AtomicEvents() = default;
};

// Has gateways apply atomics, in order and once each, as dataplane/formats/atomics.h lays down. No
// gateway touches an operation's own memory, so none pins it.
class GatewayAtomics {
 public:
  // Of the commands that a gateway allows, atomics take this many.
  static constexpr size_t kCommands = kMaxCommands / 4;

  GatewayAtomics(AtomicEvents& events, RingWriter& ring) : events_(events), ring_(ring) {}

  // `grantor` is 0 for a region.
  void Start(Op& op, EndpointId grantor);
  // The operation has failed, and is not to be sent again.
  void Forget(const Op& op);

  bool has_work() const { return !routes_.empty(); }
  // Issues what commands it can, and returns their number.
  size_t Issue();
  // Resumes paused routes.
  void Tick();

  void OnResult(const AtomicResult& result, ConstBytes fetched);
  // No gateway holds any of our commands now.
  void OnGatewayChanged();

 private:
  // False if the route has more to send later.
  bool IssueAll(LibraryRoute& route, size_t& issued);
  bool Write(AtomicTask& task);
  void Repeat(AtomicTask& task);
  void Drop(AtomicTask& task);

  AtomicEvents& events_;
  RingWriter& ring_;
  Pool<AtomicTask> tasks_;
  List<LibraryRoute, &LibraryRoute::atomic_links> routes_;  // Those that may have a task to send.
  size_t in_flight_ = 0;
};

}  // namespace weft
