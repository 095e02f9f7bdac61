#include "dataplane/link/rdma/rdma_fabric.h"

#include <algorithm>
#include <bit>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"
#include "dataplane/link/rdma/background.h"
#include "dataplane/link/rdma/queue_pair_link.h"
#include "dataplane/link/rdma/read_peer.h"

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

RdmaFabric::RdmaFabric(const RdmaOptions& options) : options_(options) {}

RdmaFabric::~RdmaFabric() = default;

Result<std::shared_ptr<RdmaFabric>> RdmaFabric::Open(const RdmaDevices& devices,
                                                     const RdmaOptions& options) {
  if (devices.empty()) return Status(ErrorCode::kNotFound, "there is no such RDMA device");
  WEFT_RETURN_IF_ERROR(StartBackground());
  auto fabric = ShareForBackgroundDeletion(std::unique_ptr<RdmaFabric>(new RdmaFabric(options)));
  Status first_refusal;
  for (const auto& device : devices) {
    Status added = fabric->AddRail(device);
    if (first_refusal.ok()) first_refusal = std::move(added);
  }
  if (fabric->rail_count() == 0) return first_refusal;
  fabric->links_.resize(fabric->rail_count());
  return fabric;
}

Status RdmaFabric::AddRail(const std::shared_ptr<RdmaDevice>& device) {
  if (rail_count() == kMaxRails) {
    return {ErrorCode::kResourceExhausted, Concat("a fabric uses at most ", kMaxRails, " devices")};
  }
  WEFT_ASSIGN_OR_RETURN(auto domain,
                        ProtectionDomain::Create(device, options_.max_address_handles));
  std::unique_ptr<ReadRail> rail;
  if (const DeviceInfo& info = device->info(); info.can_read()) {
    rail = std::make_unique<ReadRail>();
    rail->fabric = this;
    rail->index = rail_count();
    rail->device = device.get();
    rail->depth = std::min({kMaxPiecesPerRail, info.max_send_depth, info.max_completions / 2});
    // Nothing is ever received on it, but the least depth that firmware accepts is not published.
    constexpr uint32_t kUnusedReceiveDepth = 32;
    const QueuePairShape shape{QueuePairShape::Use::kReads, rail->depth, kUnusedReceiveDepth};
    WEFT_ASSIGN_OR_RETURN(rail->keeper, QueuePairKeeper::Create(domain, shape));
  }
  domains_.push_back(std::move(domain));
  read_rails_.push_back(std::move(rail));
  return {};
}

const RdmaDevice& RdmaFabric::device(size_t rail) const { return domains_[rail]->device(); }

bool RdmaFabric::can_read() const {
  return std::ranges::any_of(read_rails_, [](const auto& rail) { return rail != nullptr; });
}

bool RdmaFabric::Owns(const RdmaRegistration& registration) const {
  const size_t rail = std::countr_zero(registration.rails());
  return rail < rail_count() && registration.domain(rail) == domains_[rail].get();
}

std::vector<RailAddress> RdmaFabric::DescribeRails() const {
  std::vector<RailAddress> rails(rail_count());
  for (size_t i = 0; i < rails.size(); ++i) {
    rails[i] = read_rails_[i] != nullptr ? read_rails_[i]->keeper->last_address()
                                         : AddressOfDevice(domains_[i]->info());
  }
  return rails;
}

Result<std::shared_ptr<RdmaLink>> RdmaFabric::OpenLink(size_t rail) {
  if (rail >= rail_count()) {
    return Status(ErrorCode::kOutOfRange, Concat("the fabric has no rail ", rail));
  }
  const std::lock_guard lock(links_mutex_);
  std::shared_ptr<RdmaLink> link = links_[rail].lock();
  if (link == nullptr) {
    const auto open = [&] { return QueuePairLink::Open(domains_[rail], options_); };
    WEFT_ASSIGN_OR_RETURN(link, RetryAfterCleanup(open));
    links_[rail] = link;
  }
  return link;
}

Result<std::shared_ptr<ReadPeer>> RdmaFabric::ConnectRails(
    std::span<const RailAddress> peer_rails) {
  return ReadPeer::Connect(shared_from_this(), domains_, peer_rails);
}

Result<std::shared_ptr<const RdmaRegistration>> RdmaFabric::Register(
    MutableBytes memory, MemoryAccess access, std::shared_ptr<const void> keep_alive,
    const RegistrationOwner& owner) {
  std::vector<std::shared_ptr<ProtectionDomain>> domains(rail_count());
  for (size_t i = 0; i < domains.size(); ++i) {
    if (read_rails_[i] != nullptr) domains[i] = domains_[i];
  }
  return RetryAfterCleanup(
      [&] { return RdmaRegistration::Create(domains, memory, access, keep_alive, owner); });
}

}  // namespace weft
