#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "dataplane/library/channel/library_routes.h"
#include "dataplane/library/mover/gateway_copies.h"
#include "dataplane/library/mover/mover.h"

namespace weft {

// Moves bulk through the gateways. The sender publishes each loan in its uplink, and the receiver
// has its own gateway pull it. Regions are read and filled in place, and other memory is staged.
class GatewayMover final : public Mover {
 public:
  GatewayMover(EndpointId peer, LibraryRoute& route, GatewayCopies& copies, RegionFinder& regions)
      : peer_(peer), route_(route), copies_(copies), regions_(regions), staging_(route) {}

  std::optional<Loan> LendInPlace(Payload& source, bool announcing) override;
  std::optional<Loan> LendFront(Payload& source) override;
  bool PrefersLoan(const Payload& source) const override;
  std::optional<Loan> LendCopy(Payload& source) override;
  bool Reclaim(uint64_t op, Payload& source, uint64_t key) override;
  void Abort(uint64_t op, Payload& source) override;
  void PrepareToFetch(Payload& destination) override;
  Fetched Fetch(const Loan& loan, uint64_t op, Payload& destination) override;
  // The sender takes the loan back when it hears that the receive has failed.
  void Skip(const Loan& /*loan*/) override {}

 private:
  struct Lent {
    uint64_t key;
    const Payload* source;
    std::optional<StagedSpan> staged;  // Set if the loan is of a copy.
  };

  bool MayLend(bool announcing);
  // Copies the payload's next bytes to the span, and lends that.
  std::optional<Loan> LendStaged(Payload& source, const std::optional<StagedSpan>& span);
  Loan Lend(const Payload& source, RegionKey region, uint64_t offset, uint64_t length,
            const std::optional<StagedSpan>& staged);
  void Release(const StagedSpan& span);
  // Keeps a withdrawn loan's memory until no gateway reads it any more.
  void Fence(uint64_t op, Payload& source, const Lent& lent);

  const EndpointId peer_;
  LibraryRoute& route_;
  GatewayCopies& copies_;
  RegionFinder& regions_;
  std::vector<Lent> lent_;
  StagingAccount staging_;
};

}  // namespace weft
