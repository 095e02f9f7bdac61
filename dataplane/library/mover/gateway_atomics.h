#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <unordered_map>

#include "dataplane/base/pool.h"
#include "dataplane/formats/atomics.h"
#include "dataplane/library/channel/library_routes.h"
#include "dataplane/ring/ring.h"
#include "weft/operations.h"

namespace weft {

// Has gateways apply atomics, in order and once each, as dataplane/formats/atomics.h lays down.
// Each command carries its operands, so no gateway touches the operation's own memory.
class GatewayAtomics {
 public:
  // Of the commands that a gateway allows, atomics take this many.
  static constexpr size_t kCommands = kMaxCommands / 4;

  // The two spans stay valid until the atomic has ended or is forgotten.
  struct Description {
    uint64_t op = 0;
    AtomicSpec spec;
    EndpointId grantor = 0;  // 0 for a region.
    std::span<const RemoteRange> ranges;
    ConstBytes inputs;
  };

  GatewayAtomics(RingWriter& ring, LibraryRoutes& routes) : ring_(ring), routes_(routes) {}

  // Returns an id for Forget.
  uint64_t Start(LibraryRoute& route, const Description& description);
  // The atomic's operation has failed, so it is not to be sent again. A stale id does nothing.
  void Forget(uint64_t id);

  bool has_work() const { return !ready_.empty(); }
  // Writes what commands it can, and returns their number.
  size_t WriteCommands();
  // Resumes all routes that were paused, or the one that has just come up.
  void Resume();
  void Resume(const LibraryRoute& route);

  // Returns the operation that this result ends, if it ends one.
  std::optional<uint64_t> OnResult(const AtomicResult& result);
  // No gateway holds any of our commands now.
  void OnGatewayChanged();

 private:
  struct RouteAtomics;
  struct Atomic : Description {
    ListLinks<Atomic> links;
    uint64_t id = 0;
    RouteAtomics* group = nullptr;
    uint64_t serial = 0;  // 0 until its turn comes.
    uint64_t session = 0;
    bool forgotten = false;
    bool in_flight = false;
    bool in_doubt = false;  // It may have been executed.
  };
  using Atomics = List<Atomic, &Atomic::links>;
  struct RouteAtomics {
    ListLinks<RouteAtomics> links;
    const LibraryRoute* route = nullptr;
    Atomics unanswered;  // The oldest is first.
    uint64_t session = 0;
    uint64_t last_serial = 0;
    bool paused = false;  // The gateway said to try again, which waits for the next tick.
  };

  // False if the route has more to send later.
  bool WriteAll(RouteAtomics& group, size_t& written);
  bool Write(Atomic& atomic);
  void Repeat(Atomic& atomic);
  void Drop(Atomic& atomic);

  List<RouteAtomics, &RouteAtomics::links> ready_;  // Those that may have an atomic to send.
  RingWriter& ring_;
  LibraryRoutes& routes_;
  Pool<Atomic> atomics_;
  std::unordered_map<const LibraryRoute*, RouteAtomics> by_route_;
  size_t in_flight_ = 0;
};

}  // namespace weft
