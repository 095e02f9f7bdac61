// How each call between gateways, and its answer, tells the wire version of its sender.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "dataplane/formats/handshake.h"
#include "dataplane/formats/upgrade_step.h"
#include "service/peering/proof.h"
#include "service/resources/model/resource_types.h"
#include "service/resources/sharing/refusals.h"

namespace weft::peering {

inline constexpr char kWireVersionKey[] = "weft-wire-version";

// Gateways of version 1 give none.
template <typename Metadata>
uint32_t WireVersionIn(const Metadata& metadata) {
  uint32_t version = 0;
  const std::string text(MetadataValue(metadata, kWireVersionKey));
  return absl::SimpleAtoi(text, &version) ? version : 1;
}

// Says, for the reader at one gateway, what is wrong with another. It reads "CAUSE; FIX".
inline std::string DescribeOtherVersion(uint32_t of_other, uint32_t of_reader) {
  return absl::StrCat("it speaks wire version ", of_other, " and this gateway version ", of_reader,
                      "; ", std::string(kUpgradeStep));
}

// Tells the operator, in the log, the metrics, the list of peers and the doctor's findings.
inline void ReportOtherVersion(Refusals& refusals, const FabricInfo& fabric,
                               const std::string& address, const std::string& problem) {
  refusals.other_releases().NoteGateway({fabric.name, address, problem});
  refusals.Report(fabric.id, Refusals::Kind::kPeer, "version",
                  absl::StrCat("fabric ", fabric.name, ": gateway ", address, ": ", problem));
}

}  // namespace weft::peering
