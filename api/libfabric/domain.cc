#include "api/libfabric/domain.h"

#include <cstring>

#include "api/libfabric/address_table.h"
#include "api/libfabric/completion_queue.h"
#include "api/libfabric/counter.h"
#include "api/libfabric/endpoint.h"
#include "api/libfabric/event_queue.h"
#include "api/libfabric/fabric.h"
#include "api/libfabric/memory_region.h"
#include "api/libfabric/poll_set.h"
#include "api/libfabric/tables.h"
#include "api/libfabric/transfer.h"

namespace weft::fi {
namespace {

constexpr auto kDomainBase = BaseTable(Entry<&FiDomain::Close>::Call, Entry<&FiDomain::Bind>::Call,
                                       Entry<&FiDomain::Control>::Call);
constexpr OpsTable<fi_ops_domain> kDomainOps({
    .av_open = Entry<&AddressTable::Open>::Call,
    .cq_open = Entry<&FiCompletionQueue::Open>::Call,
    .endpoint = Entry<&FiEndpoint::Open>::Call,
    .scalable_ep = NotImplemented,
    .cntr_open = Entry<&FiCounter::Open>::Call,
    .poll_open = Entry<&PollSet::Open>::Call,
    .stx_ctx = NotImplemented,
    .srx_ctx = NotImplemented,
    .query_atomic = Entry<&QueryAtomic>::Call,
    .query_collective = NotImplemented,
    .endpoint2 = Entry<&FiEndpoint::OpenWithFlags>::Call,
});

bool HasConnections(const fi_info& info) {
  return info.ep_attr != nullptr && info.ep_attr->type == FI_EP_MSG;
}

// Of the control operations, only those of connections outlast their calls.
Progress ProgressFor(const fi_info& info) {
  const fi_domain_attr& domain = *info.domain_attr;
  const bool automatic = domain.data_progress == FI_PROGRESS_AUTO ||
                         (HasConnections(info) && domain.control_progress == FI_PROGRESS_AUTO);
  return automatic ? Progress::kThread : Progress::kManual;
}

}  // namespace

// Event queues belong to the fabric, so whatever the domain's threading model, another thread may
// read one and thereby advance the domain's connections.
FiDomain::FiDomain(Fabric* fabric, const fi_info& info, void* context)
    : fid_domain{{kClass, context, kDomainBase.get()}, kDomainOps.get(), MemoryRegion::DomainOps()},
      fabric_(fabric),
      settings_(ProviderSettings::Read()),
      is_shared_(info.domain_attr->threading != FI_THREAD_DOMAIN),
      registration_mode_(info.domain_attr->mr_mode == FI_MR_BASIC ? FI_MR_VIRT_ADDR | FI_MR_PROV_KEY
                                                                  : info.domain_attr->mr_mode),
      progress_(ProgressFor(info)),
      library_(Attach(info.domain_attr->name, is_shared_ || HasConnections(info), progress_)) {}

int FiDomain::Open(fid_fabric* fabric, fi_info* info, fid_domain** result, void* context) {
  if (info == nullptr || info->domain_attr == nullptr) {
    return Refuse(FI_EINVAL, "fi_domain needs an fi_info from fi_getinfo");
  }
  const char* name = info->domain_attr->name;
  if (name != nullptr && !std::string_view(name).starts_with(As<Fabric>(fabric)->name() + '/')) {
    return Refuse(FI_EINVAL, std::string("the domain ") + name + " is not of this fabric");
  }
  *result = new FiDomain(As<Fabric>(fabric), *info, context);
  return 0;
}

int FiDomain::OpenWithFlags(fid_fabric* fabric, fi_info* info, fid_domain** result, uint64_t flags,
                            void* context) {
  return flags == 0 ? Open(fabric, info, result, context) : -FI_ENOSYS;
}

int FiDomain::Close() {
  std::set<FiCounter*> counters;
  {
    const std::lock_guard lock(mutex_);
    if (users() > adopted_.size()) {
      return Refuse(FI_EBUSY, "the domain still has open objects; close them first");
    }
    counters = adopted_;
  }
  for (FiCounter* counter : counters) {
    if (const int error = counter->Close()) return error;
  }
  delete this;
  return 0;
}

int FiDomain::Bind(fid_t other, uint64_t flags) {
  if ((flags & ~FI_REG_MR) != 0) return RefuseFlags(flags & ~FI_REG_MR);
  auto* events = AsIf<FiEventQueue>(other);
  if (events == nullptr || events_) return Refuse(FI_EINVAL, "a domain takes one event queue");
  events_ = Use(events);
  reports_registrations_ = flags == FI_REG_MR;
  return 0;
}

// A raw key is the key's own bytes, so mapping one holds nothing.
int FiDomain::Control(int command, void* argument) {
  if (command == FI_UNMAP_KEY) return 0;
  if (command != FI_MAP_RAW_MR) return -FI_ENOSYS;
  const auto* map = static_cast<struct fi_mr_map_raw*>(argument);
  if (map == nullptr || map->key_size != sizeof(uint64_t)) {
    return Refuse(FI_EINVAL, "a raw key has 8 bytes");
  }
  if (map->flags != 0) return RefuseFlags(map->flags);
  std::memcpy(map->key, map->raw_key, sizeof(uint64_t));
  return 0;
}

uint32_t FiDomain::api_version() const { return fabric_->api_version; }

void FiDomain::AddEndpoint(weft::Endpoint* endpoint) {
  const std::lock_guard lock(mutex_);
  endpoints_.insert(endpoint);
}

void FiDomain::RemoveEndpoint(weft::Endpoint* endpoint) {
  const std::lock_guard lock(mutex_);
  endpoints_.erase(endpoint);
}

void FiDomain::AdvanceEndpoints() {
  const std::lock_guard lock(mutex_);
  for (weft::Endpoint* endpoint : endpoints_) endpoint->Poll({});
}

void FiDomain::Adopt(FiCounter* counter) {
  const std::lock_guard lock(mutex_);
  adopted_.insert(counter);
}

void FiDomain::Release(FiCounter* counter) {
  const std::lock_guard lock(mutex_);
  adopted_.erase(counter);
}

}  // namespace weft::fi
