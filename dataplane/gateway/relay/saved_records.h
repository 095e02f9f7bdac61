// The form in which undelivered records pass from one gateway process to the next.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "dataplane/gateway/relay/unacknowledged_records.h"
#include "weft/status.h"

namespace weft::gateway {

struct SavedRecords {
  FabricId fabric = 0;
  std::string domain;
  EndpointId source = 0;
  IpPort gateway;
  EndpointId receiver = 0;
  bool whole = false;  // The source had ended, so it has sent nothing since.
  UnacknowledgedRecords records;
};

// Returns an empty string if there are no channels.
std::string EncodeSavedRecords(std::span<const SavedRecords> channels);
Result<std::vector<SavedRecords>> DecodeSavedRecords(std::string_view saved);

}  // namespace weft::gateway
