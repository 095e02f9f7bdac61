#include "dataplane/memory/staging_map.h"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "dataplane/base/check.h"

namespace weft {

StagingMap::StagingMap(const UplinkLayout& layout, int fd, Charge charge)
    : first_(layout.staging()), fd_(fd), charge_(std::move(charge)), size_(first_.size()) {
  struct stat file {};
  if (fd < 0 || fstat(fd, &file) != 0) return;
  const uint64_t bytes = std::clamp<uint64_t>(file.st_size, UplinkLayout::kStagingOffset + size_,
                                              UplinkLayout::kFileBytes) -
                         UplinkLayout::kStagingOffset;
  size_ = bytes - bytes % UplinkLayout::kStagingSlotBytes;
}

Result<std::byte*> StagingMap::Reach(uint64_t offset, uint64_t length) {
  if (RangeFits(offset, length, first_.size())) return first_.data() + offset;
  const auto outside = [] {
    return Status(ErrorCode::kOutOfRange, "the range is in no one part of the staging area");
  };
  if (offset < first_.size() || offset >= size_) return outside();
  const size_t index = IndexOf(offset);
  const uint64_t start = StartOf(index);
  const uint64_t part_bytes = std::min(start, size_ - start);
  if (!RangeFits(offset - start, length, part_bytes)) return outside();
  if (parts_[index] == nullptr) {
    WEFT_ASSIGN_OR_RETURN(
        Mapping part, Mapping::MapSparse(fd_, part_bytes, UplinkLayout::kStagingOffset + start));
    parts_[index] = std::make_shared<const Mapping>(std::move(part));
    if (charge_) parts_[index] = charge_(std::move(parts_[index]));
    if (parts_[index] == nullptr) {
      return Status(ErrorCode::kResourceExhausted, "there is no room to map more staging");
    }
  }
  return At(offset);
}

std::byte* StagingMap::At(uint64_t offset) const {
  if (offset < first_.size()) return first_.data() + offset;
  const size_t index = IndexOf(offset);
  return parts_[index]->data() + (offset - StartOf(index));
}

std::shared_ptr<const Mapping> StagingMap::PartWith(const std::byte* address) const {
  const auto* const found = std::ranges::find_if(parts_, [address](const auto& part) {
    return part != nullptr && address >= part->data() && address < part->data() + part->size();
  });
  return found != parts_.end() ? *found : nullptr;
}

}  // namespace weft
