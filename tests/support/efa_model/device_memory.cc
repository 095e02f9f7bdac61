#include "tests/support/efa_model/device_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <utility>

#include "tests/support/efa_model/efa_model.h"

namespace weft::efa_model {
namespace {

constexpr off_t kFileBytes = off_t{1} << 50;

}  // namespace

DeviceMemory::DeviceMemory() : fd_(memfd_create("efa-model-device", MFD_CLOEXEC)) {
  if (fd_ < 0 || ftruncate(fd_, kFileBytes) != 0) Abort("cannot make a device's memory");
}

DeviceMemory::~DeviceMemory() { close(fd_); }

uint64_t DeviceMemory::Reserve(size_t bytes) { return std::exchange(used_, used_ + bytes); }

Pages::Pages(DeviceMemory& memory, size_t bytes)
    : size_((bytes + kMappingAlignment - 1) / kMappingAlignment * kMappingAlignment),
      offset_(memory.Reserve(size_)),
      data_(static_cast<std::byte*>(mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED,
                                         memory.fd(), static_cast<off_t>(offset_)))) {
  if (data_ == MAP_FAILED) Abort("cannot map a device's memory");  // NOLINT(*-no-int-to-ptr)
}

Pages::~Pages() {
  madvise(data_, size_, MADV_REMOVE);
  munmap(data_, size_);
}

}  // namespace weft::efa_model
