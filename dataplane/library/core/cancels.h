#pragma once

#include <cstdint>

#include "dataplane/library/core/endings.h"
#include "dataplane/library/core/operations.h"
#include "dataplane/library/core/peers.h"
#include "dataplane/library/core/send_backlog.h"
#include "weft/operations.h"

namespace weft {

// Carries out Endpoint::Cancel. A cancelled operation fails as any other does, so Endings takes its
// memory back, and the peer is told but never waited for. This has no state of its own.
class Cancels {
 public:
  Cancels(const Operations& operations, const Peers& peers, SendBacklog& backlog, Endings& endings)
      : operations_(operations), peers_(peers), backlog_(backlog), endings_(endings) {}

  Status Cancel(uint64_t context, const CancelOptions& options);

 private:
  Result<Op*> Choose(uint64_t context) const;
  void Abort(Op& op);

  const Operations& operations_;
  const Peers& peers_;
  SendBacklog& backlog_;
  Endings& endings_;
};

}  // namespace weft
