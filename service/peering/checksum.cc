#include "service/peering/checksum.h"

#include <xxhash.h>

#include <algorithm>
#include <memory>

#include "dataplane/base/check.h"
#include "dataplane/poller/bus_guard.h"

namespace weft::peering {

absl::StatusOr<uint64_t> ChecksumRegion(ResourceManager& resources, const ShortName& name,
                                        RegionKey key, const std::function<bool()>& cancelled) {
  constexpr uint64_t kStep = 16 * kMiB;
  WEFT_ASSIGN_OR_RETURN(const RegionView view, resources.ViewRegion(name, key));
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  WEFT_CHECK(state != nullptr);
  XXH3_64bits_reset(state.get());
  for (uint64_t offset = 0; offset < view.size; offset += kStep) {
    if (cancelled()) return absl::CancelledError("the checksum was cancelled");
    const std::byte* piece = view.mapping->data() + offset;
    const size_t size = std::min(kStep, view.size - offset);
    if (!GuardAgainstSigbus([&] { XXH3_64bits_update(state.get(), piece, size); })) {
      resources.ReportRegionFaulted(key);
      return absl::DataLossError("region " + name.ToString() + " has lost its memory");
    }
  }
  return XXH3_64bits_digest(state.get());
}

}  // namespace weft::peering
