#include "dataplane/memory/staging_map.h"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "dataplane/base/check.h"

namespace weft {

StagingMap::StagingMap(const UplinkLayout& layout, int fd, Charge charge,
                       std::shared_ptr<const Mapping> uplink)
    : first_(MemoryKind::kStaging, layout.staging(), std::move(uplink)),
      fd_(fd),
      charge_(std::move(charge)),
      size_(first_.bytes().size()) {
  struct stat file {};
  if (fd < 0 || fstat(fd, &file) != 0) return;
  const uint64_t bytes = std::clamp<uint64_t>(file.st_size, UplinkLayout::kStagingOffset + size_,
                                              UplinkLayout::kFileBytes) -
                         UplinkLayout::kStagingOffset;
  size_ = bytes - bytes % UplinkLayout::kStagingChunkBytes;
}

Result<std::byte*> StagingMap::Reach(uint64_t offset, uint64_t length) {
  const MutableBytes first = first_.bytes();
  if (RangeFits(offset, length, first.size())) return first.data() + offset;
  const auto outside = [] {
    return Status(ErrorCode::kOutOfRange, "the range is in no one part of the staging area");
  };
  if (offset < first.size() || offset >= size_) return outside();
  const size_t index = IndexOf(offset);
  const uint64_t start = StartOf(index);
  const uint64_t part_bytes = std::min(start, size_ - start);
  if (!RangeFits(offset - start, length, part_bytes)) return outside();
  if (!parts_[index].mapped()) {
    WEFT_ASSIGN_OR_RETURN(
        Mapping part, Mapping::MapSparse(fd_, part_bytes, UplinkLayout::kStagingOffset + start));
    auto mapping = std::make_shared<const Mapping>(std::move(part));
    if (charge_) mapping = charge_(std::move(mapping));
    if (mapping == nullptr) {
      return Status(ErrorCode::kResourceExhausted, "there is no room to map more staging");
    }
    parts_[index] = MemoryObject(MemoryKind::kStaging, mapping->bytes(), mapping);
  }
  return At(offset);
}

std::byte* StagingMap::At(uint64_t offset) const {
  if (offset < first_.bytes().size()) return first_.bytes().data() + offset;
  const size_t index = IndexOf(offset);
  return parts_[index].bytes().data() + (offset - StartOf(index));
}

bool StagingMap::Uses(const Mapping& mapping) const {
  const auto lies_in_it = [&](const MemoryObject& part) {
    return part.mapping().get() == &mapping;
  };
  return lies_in_it(first_) || std::ranges::any_of(parts_, lies_in_it);
}

}  // namespace weft
