// Tells an endpoint of a peer's write as soon as all its pushes have landed, and sees to it that
// such a write does not land again.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "dataplane/formats/uplink_records.h"
#include "dataplane/gateway/relay/uplink_table.h"

namespace weft::gateway {

class PeerGateway;

class LandedWrites {
 public:
  explicit LandedWrites(UplinkTable& uplinks) : uplinks_(uplinks) {}

  // The result of a push that must move no bytes, as its target may have heard of the write.
  std::optional<ErrorCode> ResultOfRepeat(const PeerGateway& peer, const EarlyNotice& notice) const;
  // A push of so many bytes has succeeded.
  void OnLanded(PeerGateway& peer, const EarlyNotice& notice, uint64_t bytes);

 private:
  struct Progress {
    RouteId route = 0;
    EndpointId writer = 0;
    uint64_t id = 0;
    uint64_t bytes = 0;
  };

  void Tell(PeerGateway& peer, const EarlyNotice& notice);

  UplinkTable& uplinks_;
  // A write that loses its place here to another is left to its usual notice.
  std::array<Progress, 1024> progress_{};
};

}  // namespace weft::gateway
