// Converts offers and probe findings to and from their messages. What a peer sends is untrusted.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "dataplane/gateway/peer/transport_offer.h"
#include "dataplane/transport/connection_types.h"
#include "weft/v1/peering.pb.h"

namespace weft::peering {

v1::PeerTransports ToProto(const TransportOffers& offers);
TransportOffers FromProto(const v1::PeerTransports& offers);

// Returns the offer in a request or a response.
template <typename Message>
TransportOffers OfferIn(const Message& message) {
  return message.has_offer() ? FromProto(message.offer()) : TransportOffers(1);
}

v1::PeerSealOffer ToProto(const SealOffer& offer);
// Fails if the connection is to be sealed, and `offer` has no seed for that.
absl::StatusOr<SealOffer> FromProto(const v1::PeerSealOffer& offer, bool wanted_here);

void AddArrivals(const std::vector<PathProbe>& findings, v1::ProbeResponse& response);
std::vector<PathProbe> ArrivalsIn(const v1::ProbeResponse& response);

}  // namespace weft::peering
