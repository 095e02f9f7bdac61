// The form in which undelivered records pass from one gateway process to the next.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "dataplane/gateway/relay/parcel.h"
#include "weft/status.h"

namespace weft::gateway {

struct SavedParcel {
  FabricId fabric = 0;
  std::string domain;
  EndpointId source = 0;
  IpPort gateway;
  EndpointId receiver = 0;
  bool whole = false;  // The source had ended, so it has sent nothing since.
  Parcel parcel;
};

// Empty if there are none.
std::string EncodeParcels(std::span<const SavedParcel> parcels);
Result<std::vector<SavedParcel>> DecodeParcels(std::string_view saved);

}  // namespace weft::gateway
