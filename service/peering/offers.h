// Transport offers and probe findings, to and from their messages. What a peer sends is untrusted.
#pragma once

#include <vector>

#include "dataplane/poller/transport_offer.h"
#include "weft/v1/peering.pb.h"

namespace weft::peering {

v1::PeerTransports ToProto(const TransportOffers& offers);
TransportOffers FromProto(const v1::PeerTransports& offers);

// The offer of a request or a response.
template <typename Message>
TransportOffers OfferIn(const Message& message) {
  return message.has_offer() ? FromProto(message.offer()) : TransportOffers(1);
}

void AddArrivals(const std::vector<PathProbe>& findings, v1::ProbeResponse& response);
std::vector<PathProbe> ArrivalsIn(const v1::ProbeResponse& response);

}  // namespace weft::peering
