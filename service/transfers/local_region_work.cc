#include "service/transfers/local_region_work.h"

#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <memory>

#include "dataplane/base/bus_guard.h"
#include "dataplane/base/check.h"
#include "dataplane/base/executor.h"

namespace weft::transfers {

absl::StatusOr<uint64_t> LocalRegionWork::Checksum(const ShortName& name, RegionKey key,
                                                   const std::function<bool()>& cancelled) {
  constexpr uint64_t kStep = 16 * kMiB;
  WEFT_ASSIGN_OR_RETURN(const RegionView view, access_.ViewRegion(name, key));
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  WEFT_CHECK(state != nullptr);
  XXH3_64bits_reset(state.get());
  for (uint64_t offset = 0; offset < view.size; offset += kStep) {
    this_job::Yield();
    if (cancelled()) return absl::CancelledError("the checksum was cancelled");
    const std::byte* piece = view.mapping->data() + offset;
    const size_t size = std::min(kStep, view.size - offset);
    if (!GuardAgainstSigbus([&] { XXH3_64bits_update(state.get(), piece, size); })) {
      access_.ReportRegionFaulted(key);
      return absl::DataLossError("region " + name.ToString() + " has lost its memory");
    }
  }
  return XXH3_64bits_digest(state.get());
}

absl::Status LocalRegionWork::Prefault(const ShortName& name, const RegionSpan& span) {
  constexpr uint64_t kMostBytes = 64 * kMiB;
  WEFT_ASSIGN_OR_RETURN(const RegionView view, access_.ViewRegion(name, span.key));
  if (span.length > kMostBytes || !RangeFits(span.offset, span.length, view.size)) {
    return absl::OutOfRangeError("length: name at most 64 MiB, within the region");
  }
  const uint64_t into_page = span.offset % static_cast<uint64_t>(getpagesize());
  // A page that cannot be had raises no signal here, and fails the copy that follows.
  madvise(view.mapping->data() + span.offset - into_page, span.length + into_page,
          span.for_writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
  return absl::OkStatus();
}

}  // namespace weft::transfers
