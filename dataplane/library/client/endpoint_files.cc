#include "dataplane/library/client/endpoint_files.h"

#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "dataplane/base/check.h"
#include "dataplane/base/system_error.h"
#include "dataplane/base/unix_socket.h"
#include "dataplane/formats/pair_layout.h"
#include "dataplane/formats/ring_pages.h"
#include "dataplane/formats/uplink_layout.h"
#include "dataplane/ring/wake_hints.h"

namespace weft::internal {
namespace {

// A program's `ulimit -f` may cut the staging area down to this, which still keeps a link busy.
// Below that the gateway makes the file, and may well be under the same limit.
constexpr uint64_t kLeastUplinkBytes =
    UplinkLayout::kStagingOffset + 64 * UplinkLayout::kStagingChunkBytes;

// They are most of the mapping, and mlockall(MCL_CURRENT) fills whatever is accessible. The outbox
// opens them as it needs them.
void HideOutboxBlocks(const Mapping& uplink) {
  const size_t start =
      RoundUp(UplinkLayout::kOutboxOffset + OutboxLayout::kBlocksOffset, getpagesize());
  mprotect(uplink.data() + start, UplinkLayout::kStagingOffset - start, PROT_NONE);
}

Status OpenDoorbell(EndpointFiles& files) {
  const DescriptorGuard guard;
  WEFT_ASSIGN_OR_RETURN(auto sockets, CreateSocketPair());
  files.doorbell = PrivateFd(std::move(sockets.first));
  files.gateway_doorbell = PrivateFd(std::move(sockets.second));
  if (files.doorbell.valid() && files.gateway_doorbell.valid()) return {};
  return SystemError("creating a socket pair", EMFILE);
}

}  // namespace

Result<std::shared_ptr<EndpointFiles>> EndpointFiles::Create(const CreateMemory& create_memory) {
  auto files = std::make_shared<EndpointFiles>();
  const uint64_t uplink_bytes =
      std::clamp<uint64_t>(FileSizeLimit(), kLeastUplinkBytes, UplinkLayout::kFileBytes);
  WEFT_ASSIGN_OR_RETURN(files->uplink_fd, create_memory("weft-uplink", uplink_bytes));
  WEFT_RETURN_IF_ERROR(AllocatePages(files->uplink_fd.get(), 0, UplinkLayout::kLoansOffset));
  WEFT_ASSIGN_OR_RETURN(files->uplink,
                        Mapping::MapSparse(files->uplink_fd.get(), UplinkLayout::kMappedBytes));
  HideOutboxBlocks(files->uplink);
  WEFT_RETURN_IF_ERROR(
      RingPages(UplinkLayout(files->uplink)).AllocateStart(files->uplink_fd.get()));

  WEFT_ASSIGN_OR_RETURN(files->wake_hints_fd,
                        create_memory("weft-wake-hints", WakeHints::kFileBytes));
  WEFT_RETURN_IF_ERROR(AllocatePages(files->wake_hints_fd.get(), 0, WakeHints::kFileBytes));
  WEFT_ASSIGN_OR_RETURN(files->wake_hints,
                        Mapping::MapSparse(files->wake_hints_fd.get(), WakeHints::kFileBytes));
  WEFT_ASSIGN_OR_RETURN(files->bounce_buffer_fd,
                        create_memory("weft-bounce", SharedBounceLayout::kFileBytes));

  WEFT_RETURN_IF_ERROR(OpenDoorbell(*files));
  const auto make_set = [] { return epoll_create1(EPOLL_CLOEXEC); };
  WEFT_ASSIGN_OR_RETURN(files->epoll, PrivateFd::Open("creating an epoll set", make_set));
  files->mailbox.emplace(files->gateway_doorbell.get());
  return files;
}

}  // namespace weft::internal
