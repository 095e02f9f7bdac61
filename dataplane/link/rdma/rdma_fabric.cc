#include "dataplane/link/rdma/rdma_fabric.h"

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"
#include "dataplane/link/rdma/background.h"
#include "dataplane/link/rdma/queue_pair_link.h"

namespace weft {
namespace {

// What was dropped a moment ago may still be pinned.
template <typename Make>
auto RetryAfterCleanup(Make make) {
  auto made = make();
  if (made.status().code() != ErrorCode::kResourceExhausted) return made;
  AwaitRdmaCleanup();
  return make();
}

}  // namespace

Result<std::shared_ptr<RdmaFabric>> RdmaFabric::Open(const RdmaDevices& devices,
                                                     const RdmaOptions& options) {
  if (devices.empty()) return Status(ErrorCode::kNotFound, "there is no such RDMA device");
  WEFT_RETURN_IF_ERROR(StartBackground());
  auto fabric = ShareForBackgroundDeletion(std::unique_ptr<RdmaFabric>(new RdmaFabric(options)));
  auto& domains = fabric->domains_;
  domains.resize(std::min(devices.size(), kMaxRails));
  const RailMask all = kAllRails >> (kMaxRails - domains.size());
  const RailOutcome made = OnRails(options.tenant, all, [&](size_t rail) -> Status {
    WEFT_ASSIGN_OR_RETURN(domains[rail],
                          ProtectionDomain::Create(devices[rail], options.max_address_handles));
    return {};
  });
  if (made.succeeded == 0) return made.failure;
  std::erase(domains, nullptr);
  for (size_t rail = 0; rail < domains.size(); ++rail) {
    if (domains[rail]->info().can_read()) fabric->reading_rails_ |= BitOf(rail);
  }
  fabric->read_servers_.resize(domains.size());
  return fabric;
}

const RdmaDevice& RdmaFabric::device(size_t rail) const { return domains_[rail]->device(); }

std::vector<RailAddress> RdmaFabric::DescribeRails() const {
  std::vector<RailAddress> rails(rail_count());
  const std::lock_guard lock(mutex_);
  for (size_t i = 0; i < rails.size(); ++i) {
    const std::shared_ptr<RdmaLink> server = read_servers_[i].lock();
    rails[i] = server != nullptr ? server->last_address() : AddressOfDevice(domains_[i]->info());
    if (server == nullptr) rails[i].max_read_size = 0;
  }
  return rails;
}

Result<std::shared_ptr<RdmaLink>> RdmaFabric::OpenLink(size_t rail, bool serves_reads) {
  const auto open = [&] { return QueuePairLink::Open(domains_[rail], options_); };
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<RdmaLink> link, RetryAfterCleanup(open));
  const std::lock_guard lock(mutex_);
  if (serves_reads) read_servers_[rail] = link;
  return link;
}

Result<std::shared_ptr<const RdmaRegistration>> RdmaFabric::Register(
    MutableBytes memory, MemoryAccess access, std::shared_ptr<const void> keep_alive,
    const RegistrationOwner& owner, RailMask rails) {
  std::vector<std::shared_ptr<ProtectionDomain>> domains(rail_count());
  for (size_t i = 0; i < domains.size(); ++i) {
    if (HasRail(rails & reading_rails_, i)) domains[i] = domains_[i];
  }
  return RetryAfterCleanup(
      [&] { return RdmaRegistration::Create(domains, memory, access, keep_alive, owner); });
}

}  // namespace weft
