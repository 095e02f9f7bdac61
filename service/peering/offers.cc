#include "service/peering/offers.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "dataplane/gateway/node/node_types.h"

namespace weft::peering {
namespace {

constexpr size_t kMaxProblemBytes = 600;

using Encoded = google::protobuf::RepeatedPtrField<std::string>;

Transport LinkNamed(std::string_view name) {
  const auto* found = std::ranges::find(kLinksBestFirst, name, TransportName);
  return found == kLinksBestFirst.end() ? Transport::kNone : *found;
}

void Encode(const std::vector<RailAddress>& addresses, Encoded& out) {
  for (const RailAddress& address : addresses) {
    out.Add()->assign(reinterpret_cast<const char*>(&address), sizeof address);
  }
}

// A later release may add to an address, so bytes after it are ignored. If any address is too
// short, none is used.
std::vector<RailAddress> Decode(const Encoded& encoded, size_t most) {
  std::vector<RailAddress> addresses;
  for (const std::string& each : encoded) {
    if (addresses.size() == most) break;
    ConstBytes bytes = std::as_bytes(std::span(each));
    if (!Take(bytes, addresses.emplace_back())) return {};
  }
  return addresses;
}

// A peer's text will be shown in errors, the log and the API, so it is made safe for them.
std::string Tamed(const std::string& problem) {
  std::string text = problem.substr(0, kMaxProblemBytes);
  std::ranges::replace_if(
      text, [](char c) { return !absl::ascii_isprint(c); }, '?');
  return text;
}

}  // namespace

v1::PeerTransports ToProto(const TransportOffers& offers) {
  v1::PeerTransports message;
  for (const TransportOffer& offer : offers) {
    v1::PeerTransport& out = *message.add_transports();
    out.set_transport(std::string(TransportName(offer.transport)));
    out.set_expected(offer.expected);
    out.set_problem(Tamed(offer.problem));
    Encode(offer.links, *out.mutable_links());
    Encode(offer.rails, *out.mutable_rails());
  }
  return message;
}

TransportOffers FromProto(const v1::PeerTransports& offers) {
  TransportOffers known;
  for (const v1::PeerTransport& offer : offers.transports()) {
    const Transport transport = LinkNamed(offer.transport());
    if (transport == Transport::kNone) continue;
    if (std::ranges::count(known, transport, &TransportOffer::transport) != 0) continue;
    known.push_back({.transport = transport,
                     .expected = offer.expected(),
                     .problem = Tamed(offer.problem()),
                     .links = Decode(offer.links(), kMaxMessageRails),
                     .rails = Decode(offer.rails(), kMaxRails)});
  }
  return known;
}

v1::PeerSealOffer ToProto(const SealOffer& offer) {
  v1::PeerSealOffer message;
  message.set_wanted(offer.wanted);
  message.set_seed(offer.seed.data(), offer.seed.size());
  return message;
}

absl::StatusOr<SealOffer> FromProto(const v1::PeerSealOffer& offer, bool wanted_here) {
  SealOffer known{.wanted = offer.wanted()};
  ConstBytes seed = std::as_bytes(std::span(offer.seed()));
  if (Take(seed, known.seed) || !(known.wanted || wanted_here)) return known;
  return absl::FailedPreconditionError(
      "one gateway seals UDP, and the other brought no seed for the keys");
}

void AddArrivals(const std::vector<PathProbe>& findings, v1::ProbeResponse& response) {
  for (const PathProbe& found : findings) {
    v1::ProbeResponse::Arrivals& out = *response.add_arrivals();
    out.set_transport(std::string(TransportName(found.transport)));
    out.set_path(found.path);
    out.set_small(found.inbound.small);
    out.set_full_size(found.inbound.full_size);
  }
}

std::vector<PathProbe> ArrivalsIn(const v1::ProbeResponse& response) {
  std::vector<PathProbe> findings;
  for (const v1::ProbeResponse::Arrivals& each : response.arrivals()) {
    findings.push_back({.transport = LinkNamed(each.transport()),
                        .path = each.path(),
                        .inbound = {.small = each.small(), .full_size = each.full_size()}});
  }
  return findings;
}

}  // namespace weft::peering
