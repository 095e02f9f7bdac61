#include "dataplane/link/rdma/link_buffers.h"

#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "dataplane/base/text.h"
#include "dataplane/link/rdma/deregistration.h"

namespace weft {
namespace {

// A burst is sent whole or not at all, so the largest must fit.
constexpr uint32_t kMinBuffers = kMaxBurstDatagrams;
// The rest of the memlock limit is left to regions and other fabrics.
constexpr uint64_t kShareOfMemlock = 4;
// A device holds only so many pages in all, and counts a huge one once.
constexpr uint64_t kHugePageBytes = 2 * kMiB;

}  // namespace

Result<std::unique_ptr<LinkBuffers>> LinkBuffers::Create(std::shared_ptr<ProtectionDomain> domain,
                                                         const RdmaOptions& options) {
  const DeviceInfo& device = domain->info();
  std::unique_ptr<LinkBuffers> buffers(new LinkBuffers(std::move(domain)));
  const auto fit = [&](uint32_t wanted, uint32_t depth) {
    return std::min({std::max(wanted, kMinBuffers), depth, device.max_completions / 2});
  };
  buffers->send_count_ = fit(options.send_buffers, device.max_send_depth);
  buffers->receive_count_ = fit(options.receive_buffers, device.max_receive_depth);
  if (std::min(buffers->send_count_, buffers->receive_count_) < kMinBuffers) {
    return Status(ErrorCode::kResourceExhausted,
                  Concat("the queues of ", device.name, " hold fewer than the ", kMinBuffers,
                         " requests that a link needs"));
  }
  buffers->receive_prefix_ = device.kind == DeviceKind::kEfa ? 0 : sizeof(ibv_grh);
  buffers->buffer_size_ = RoundUp(buffers->receive_prefix_ + device.max_datagram_size, kCacheLine);

  const uint64_t budget =
      std::min(MemlockLimit().value_or(UINT64_MAX) / kShareOfMemlock / options.links,
               device.max_registration_size);
  while (buffers->size() > budget && buffers->Halve()) {
  }
  int error = buffers->MapAndRegister();
  while (error == ENOMEM && buffers->Halve()) error = buffers->MapAndRegister();
  if (error == 0) return buffers;
  return PinningError(Concat("the send and receive buffers of ", device.name), buffers->size(),
                      error);
}

LinkBuffers::~LinkBuffers() {
  if (registered_ == nullptr) return;
  const auto unmap = [size = size(), domain = domain_](void* memory) { munmap(memory, size); };
  Deregister({registered_}, std::shared_ptr<void>(memory_, unmap));
}

uint64_t LinkBuffers::size() const {
  const uint64_t bytes = uint64_t{send_count_ + receive_count_} * buffer_size_;
  return RoundUp(bytes, bytes < kHugePageBytes ? getpagesize() : kHugePageBytes);
}

bool LinkBuffers::Halve() {
  if (send_count_ == kMinBuffers && receive_count_ == kMinBuffers) return false;
  send_count_ = std::max(send_count_ / 2, kMinBuffers);
  receive_count_ = std::max(receive_count_ / 2, kMinBuffers);
  return true;
}

// Returns 0 or an errno.
int LinkBuffers::MapAndRegister() {
  auto* const spacious =
      static_cast<std::byte*>(mmap(nullptr, size() + kHugePageBytes, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (spacious == MAP_FAILED) return errno;
  const uint64_t before = -reinterpret_cast<uintptr_t>(spacious) % kHugePageBytes;
  std::byte* const memory = spacious + before;
  munmap(spacious, before);
  munmap(memory + size(), kHugePageBytes - before);
  // On older kernels a fork would copy these pages on write, away from under the device.
  madvise(memory, size(), MADV_DONTFORK);
  madvise(memory, size(), MADV_HUGEPAGE);
  registered_ = ibv_reg_mr(domain_->get(), memory, size(), IBV_ACCESS_LOCAL_WRITE);
  if (registered_ == nullptr) {
    const int error = errno;
    munmap(memory, size());
    return error;
  }
  memory_ = memory;
  key_ = registered_->lkey;
  return 0;
}

}  // namespace weft
