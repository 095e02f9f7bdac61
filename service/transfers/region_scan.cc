#include "service/transfers/region_scan.h"

#include <sys/mman.h>

#include <algorithm>

#include "dataplane/base/bus_guard.h"
#include "dataplane/base/check.h"
#include "dataplane/base/executor.h"

namespace weft::transfers {
namespace {

using enum ChecksumRequest::Purpose;

// Reading this much takes about a millisecond, after which other jobs get the thread.
constexpr uint64_t kReadStepBytes = 16 * kMiB;
// This covers the chunks in flight, and what the copy moves before the next call.
constexpr uint64_t kMapAheadBytes = 128 * kMiB;

}  // namespace

absl::StatusOr<uint64_t> RegionScan::Checksum(resources::RegionAccess& access,
                                              const ShortName& name, const ChecksumRequest& request,
                                              const std::function<bool()>& cancelled) {
  WEFT_ASSIGN_OR_RETURN(const RegionView view, access.ViewRegion(name, request.key));
  if (request.length != view.size &&
      (request.length > view.size || request.length % ChecksumRequest::kLengthUnit != 0)) {
    return absl::OutOfRangeError("length: give the region's size, or a smaller multiple of 1 MiB");
  }
  const bool may_have_changed = !view.changes || (read_.length != 0 && view.changes != changes_);
  if (request.purpose == kKeepUp) {
    MapAhead(view, request);
    if (may_have_changed) return 0;  // All of it will be read at the end anyway.
  }
  Rewind(request, may_have_changed);
  if (read_.length == 0) changes_ = view.changes;
  const absl::Status status = ReadUpTo(request.length, view, cancelled);
  if (status.ok()) return read_.checksum.value();
  if (!absl::IsDataLoss(status)) return status;
  *this = {};
  access.ReportRegionFaulted(request.key);
  return absl::DataLossError("region " + name.ToString() + " has lost its memory");
}

void RegionScan::Rewind(const ChecksumRequest& request, bool may_have_changed) {
  // Only a longer comparison shows that the caller found the last one right.
  const bool confirms = request.purpose == kCompare && request.length > read_.length;
  if (before_comparison_ && !confirms) read_ = *before_comparison_;
  before_comparison_.reset();
  // Had a write passed unnoticed, the copy could hold the start of one version and the end of the
  // next. Reading all again shows whether it is what the region holds now.
  if (request.length < read_.length || (request.purpose == kVerify && may_have_changed)) read_ = {};
  if (request.purpose == kCompare) before_comparison_ = read_;
}

// The poller would otherwise fault on each page. This changes no byte, and does nothing before
// Linux 5.14. A page that cannot be had raises no signal here, and fails the copy.
void RegionScan::MapAhead(const RegionView& view, const ChecksumRequest& request) {
  const uint64_t begin = std::max(mapped_length_, request.length);
  const uint64_t end = std::min(view.size, request.length + kMapAheadBytes);
  if (begin >= end) return;
  // In memory, a page that is mapped for reading is writable too, and mapping it so is far quicker.
  madvise(view.mapping->data() + begin, end - begin,
          request.for_writing && view.on_disk ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
  mapped_length_ = end;
}

absl::Status RegionScan::ReadUpTo(uint64_t length, const RegionView& view,
                                  const std::function<bool()>& cancelled) {
  while (read_.length < length) {
    if (cancelled()) return absl::CancelledError("the checksum was cancelled");
    const ConstBytes piece(view.mapping->data() + read_.length,
                           std::min(kReadStepBytes, length - read_.length));
    if (!GuardAgainstSigbus([&] { read_.checksum.Add(piece); })) return absl::DataLossError("");
    read_.length += piece.size();
    this_job::Yield();
  }
  return absl::OkStatus();
}

}  // namespace weft::transfers
