#include "dataplane/memory/memory_object.h"

#include <sys/stat.h>

#include "dataplane/base/check.h"
#include "dataplane/base/system_error.h"

namespace weft {

Result<MemoryObject> MemoryObject::MapRegion(int fd, uint64_t size) {
  struct stat file {};
  if (fstat(fd, &file) != 0) return SystemError("examining a region's file");
  if (size > kMaxRegionBytes || static_cast<uint64_t>(file.st_size) < RegionFileSize(size)) {
    return Status(ErrorCode::kDataLoss, "the region's file is shorter than the region");
  }
  WEFT_ASSIGN_OR_RETURN(Mapping mapped, Mapping::Map(fd, file.st_size));
  const auto mapping = std::make_shared<const Mapping>(std::move(mapped));
  const bool sealed = VerifySealedMemory(fd, size).ok();
  MemoryObject region(sealed ? MemoryKind::kSealed : MemoryKind::kFile,
                      mapping->bytes().first(size), mapping);
  region.trailer_ = &mapping->At<RegionTrailer>(RegionTrailerOffset(size));
  return region;
}

}  // namespace weft
