// A region's traits, as gateways tell each other of them.
#pragma once

#include <optional>

#include "service/resources/model/conversions.h"
#include "weft/v1/peering.pb.h"

namespace weft::peering {

inline RegionTraits TraitsFrom(const v1::PeerRegionTraits& message) {
  return {resources::IfGiven(message.domain_access()),
          resources::IfGiven(message.fabric_access()),
          {message.labels().begin(), message.labels().end()}};
}

inline v1::PeerRegionTraits MessageFor(const RegionTraits& traits) {
  const auto access = [](std::optional<Access> given) {
    return given ? resources::ToProto("access", *given).value_or(v1::ACCESS_NONE)
                 : v1::ACCESS_UNSPECIFIED;
  };
  v1::PeerRegionTraits message;
  message.set_domain_access(access(traits.domain_access));
  message.set_fabric_access(access(traits.fabric_access));
  for (const auto& [key, value] : traits.labels) (*message.mutable_labels())[key] = value;
  return message;
}

}  // namespace weft::peering
