#include "dataplane/link/rdma/address_cache.h"

#include <infiniband/verbs.h>

#include "dataplane/base/check.h"
#include "dataplane/base/system_error.h"
#include "dataplane/base/text.h"

namespace weft {
namespace {

constexpr uint8_t kRoceHopLimit = 64;

ibv_ah_attr PathTo(const DeviceInfo& device, const RailAddress& peer) {
  ibv_ah_attr path{};
  path.port_num = device.port;
  if (device.kind == DeviceKind::kInfiniBand) {
    path.dlid = peer.lid;
    return path;
  }
  path.is_global = 1;
  std::memcpy(path.grh.dgid.raw, peer.gid.data(), peer.gid.size());
  if (device.kind == DeviceKind::kRoce) {
    path.grh.sgid_index = device.gid_index;
    path.grh.hop_limit = kRoceHopLimit;
  }
  return path;
}

}  // namespace

Result<AddressHandle> AddressCache::Acquire(ibv_pd* domain, const RailAddress& peer,
                                            size_t capacity) {
  const std::lock_guard lock(mutex_);
  const Key key(domain, peer.gid, device_.kind == DeviceKind::kInfiniBand ? peer.lid : 0);
  if (const auto found = entries_.find(key); found != entries_.end()) {
    found->second.last_acquired = ++acquisitions_;
    return found->second.handle;
  }
  while (entries_.size() >= capacity) {
    if (EvictOldestUnused()) continue;
    return Status(ErrorCode::kResourceExhausted,
                  Concat(device_.name, ": all ", capacity,
                         " address handles are in use: it has too many peers"));
  }
  WEFT_ASSIGN_OR_RETURN(AddressHandle handle, Create(domain, peer));
  entries_[key] = {handle, ++acquisitions_};
  return handle;
}

Result<AddressHandle> AddressCache::Create(ibv_pd* domain, const RailAddress& peer) {
  ibv_ah_attr path = PathTo(device_, peer);
  int error = 0;
  do {
    if (ibv_ah* const handle = ibv_create_ah(domain, &path)) {
      return AddressHandle(handle, ibv_destroy_ah);
    }
    error = errno;
  } while (error == ENOMEM && EvictOldestUnused());

  const std::string what = Concat(device_.name, " cannot address ", GidToString(peer.gid));
  if (error == ENOMEM) {
    return Status(ErrorCode::kResourceExhausted,
                  Concat(what, ": the device has no address handle left"));
  }
  if (error == EINVAL && device_.kind == DeviceKind::kEfa) {
    return Status(ErrorCode::kPeerUnreachable,
                  Concat(what, ": the peer is probably in another availability zone or VPC"));
  }
  return Status(ErrorCode::kPeerUnreachable, std::string(SystemError(what, error).message()));
}

// A count of one cannot rise behind our back: only Acquire() copies the cache's own reference.
bool AddressCache::EvictOldestUnused() {
  auto oldest = entries_.end();
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (entry->second.handle.use_count() != 1) continue;
    if (oldest == entries_.end() || entry->second.last_acquired < oldest->second.last_acquired) {
      oldest = entry;
    }
  }
  if (oldest == entries_.end()) return false;
  entries_.erase(oldest);
  return true;
}

void AddressCache::Forget(ibv_pd* domain) {
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_,
                [domain](const auto& entry) { return std::get<0>(entry.first) == domain; });
}

}  // namespace weft
