#include "api/libfabric/memory_region.h"

#include <sys/random.h>

#include <cstring>
#include <memory>

#include "api/libfabric/counter.h"
#include "api/libfabric/domain.h"
#include "api/libfabric/endpoint.h"
#include "api/libfabric/event_queue.h"
#include "api/libfabric/tables.h"

namespace weft::fi {
namespace {

constexpr uint64_t kKnownAccess =
    FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;

int RegisterList(fid_t domain, const iovec* list, size_t count, uint64_t access, uint64_t offset,
                 uint64_t key, uint64_t flags, fid_mr** result, void* context) {
  const fi_mr_attr attributes{.mr_iov = list,
                              .iov_count = count,
                              .access = access,
                              .offset = offset,
                              .requested_key = key,
                              .context = context};
  return MemoryRegion::Open(domain, &attributes, flags, result);
}

int RegisterOne(fid_t domain, const void* buffer, size_t size, uint64_t access, uint64_t offset,
                uint64_t key, uint64_t flags, fid_mr** result, void* context) {
  const iovec memory{const_cast<void*>(buffer), size};
  return RegisterList(domain, &memory, 1, access, offset, key, flags, result, context);
}

uint64_t RandomKey() {
  uint64_t key = 0;
  CheckSystemCall(getrandom(&key, sizeof key, 0), "getrandom");
  return key & kMaxChosenKey;
}

constexpr auto kMemoryRegionBase =
    BaseTable(Entry<&MemoryRegion::Close>::Call, Entry<&MemoryRegion::Bind>::Call,
              Entry<&MemoryRegion::Control>::Call);
constexpr OpsTable<fi_ops_mr> kRegistrationOps({
    .reg = Entry<&RegisterOne>::Call,
    .regv = Entry<&RegisterList>::Call,
    .regattr = Entry<&MemoryRegion::Open>::Call,
});

}  // namespace

fi_ops_mr* MemoryRegion::DomainOps() { return kRegistrationOps.get(); }

MemoryRegion::MemoryRegion(FiDomain* domain, void* context)
    : fid_mr{{FI_CLASS_MR, context, kMemoryRegionBase.get()}, this, 0}, domain_(domain) {}

int MemoryRegion::Open(fid_t descriptor, const fi_mr_attr* attributes, uint64_t flags,
                       fid_mr** result) {
  auto* domain = AsIf<FiDomain>(descriptor);
  if (domain == nullptr || attributes == nullptr || result == nullptr) return -FI_EINVAL;
  if ((flags & ~FI_RMA_EVENT) != 0) return RefuseFlags(flags & ~FI_RMA_EVENT);
  if (attributes->iov_count != 1 || attributes->mr_iov == nullptr) {
    return Refuse(FI_EINVAL, "a memory region is one buffer (mr_iov_limit)");
  }
  if (attributes->offset != 0) return Refuse(FI_EINVAL, "the offset of a region must be 0");
  // Programs often pass their capabilities as access flags, so those bits are tolerated.
  if ((attributes->access & ~(kKnownAccess | FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)) != 0) {
    return Refuse(FI_EINVAL, "unknown access bits");
  }
  if (domain->api_version() >= FI_VERSION(1, 5) && attributes->auth_key_size != 0) {
    return Refuse(FI_EINVAL, "authorization keys are not supported; use separate fabrics");
  }

  std::unique_ptr<MemoryRegion> region(new MemoryRegion(domain, attributes->context));
  if (const int error =
          region->Register(*attributes->mr_iov, attributes->access, attributes->requested_key)) {
    return error;
  }
  *result = region.get();
  if (domain->reports_registrations()) {
    domain->events()->Add(Notice::Done(FI_MR_COMPLETE, &region->fid, attributes->context, 0));
  }
  *result = region.release();
  return 0;
}

int MemoryRegion::Register(const iovec& memory, uint64_t access, uint64_t requested_key) {
  const int mode = domain_->registration_mode();
  key = (mode & FI_MR_PROV_KEY) != 0 ? RandomKey() : requested_key;
  base_ = (mode & FI_MR_VIRT_ADDR) != 0 ? reinterpret_cast<uintptr_t>(memory.iov_base) : 0;
  const bool readable = (access & FI_REMOTE_READ) != 0;
  const bool writable = (access & FI_REMOTE_WRITE) != 0;
  if (!readable && !writable) return 0;
  if (key == FI_KEY_NOTAVAIL) return Refuse(FI_EKEYREJECTED, "FI_KEY_NOTAVAIL is not a key");

  const Access rights = !writable ? Access::kRead : readable ? Access::kReadWrite : Access::kWrite;
  Result<Registration> registration = domain_->library().Register(
      {memory.iov_base, memory.iov_len}, {.access = rights, .key = LibraryKey(key), .base = base_});
  if (registration.status().code() == ErrorCode::kAlreadyExists) {
    return Refuse(FI_ENOKEY, registration.status().message());
  }
  registration_ = std::move(registration).OrThrow();
  return 0;
}

int MemoryRegion::Close() {
  delete this;
  return 0;
}

int MemoryRegion::Bind(fid_t other, uint64_t flags) {
  // Every endpoint of the domain serves the region already.
  if (AsIf<EndpointHandle>(other) != nullptr) return flags == 0 ? 0 : RefuseFlags(flags);
  auto* counter = AsIf<FiCounter>(other);
  if (counter == nullptr || counter_) return Refuse(FI_EINVAL, "a region takes one counter");
  if (flags != FI_REMOTE_WRITE) return RefuseFlags(flags);
  if (counter->domain() != domain_.get()) return Refuse(FI_EDOMAIN, "a counter of another domain");
  if (registration_) registration_->Bind(counter->library()).OrThrow();
  counter->NoteRegion();
  counter_ = Use(counter);
  return 0;
}

int MemoryRegion::Control(int command, void* argument) {
  // Regions start enabled, and pin no pages that could go stale.
  if (command == FI_ENABLE || command == FI_REFRESH) return 0;
  if (command != FI_GET_RAW_MR) return -FI_ENOSYS;
  const auto* raw = static_cast<struct fi_mr_raw_attr*>(argument);
  if (raw == nullptr || raw->key_size == nullptr) return -FI_EINVAL;
  if (raw->flags != 0) return RefuseFlags(raw->flags);
  if (std::exchange(*raw->key_size, sizeof key) < sizeof key) return -FI_ETOOSMALL;
  std::memcpy(raw->raw_key, &key, sizeof key);
  *raw->base_addr = base_;
  return 0;
}

}  // namespace weft::fi
