#include "api/libfabric/address_table.h"

#include <climits>
#include <cstdio>
#include <string>

#include "api/libfabric/address.h"
#include "api/libfabric/domain.h"
#include "api/libfabric/event_queue.h"
#include "api/libfabric/newer_abi.h"
#include "api/libfabric/tables.h"

namespace weft::fi {
namespace {

constexpr size_t kFirstCapacity = 64;
// The gateway is asked this often about a name that nobody has yet.
constexpr std::chrono::milliseconds kResolveRetryInterval(5);

constexpr auto kAddressTableBase =
    BaseTable(Entry<&AddressTable::Close>::Call, Entry<&AddressTable::Bind>::Call);
constexpr OpsTable<NewerAddressVectorOps> kAddressTableOps({
    .insert = Entry<&AddressTable::Insert>::Call,
    .insertsvc = Entry<&AddressTable::InsertService>::Call,
    .insertsym = Entry<&AddressTable::InsertRange>::Call,
    .remove = Entry<&AddressTable::Remove>::Call,
    .lookup = Entry<&AddressTable::Lookup>::Call,
    .straddr = Entry<&AddressTable::Describe>::Call,
    .av_set = NotImplemented,
    .insert_auth_key = NotImplemented,
    .lookup_auth_key = NotImplemented,
    .set_user_id = Entry<&AddressTable::SetUserId>::Call,
});

int RefuseIndex(fi_addr_t index) {
  return Refuse(FI_EINVAL, "the address vector has no entry " + std::to_string(index));
}

}  // namespace

AddressTable::AddressTable(FiDomain* domain, const fi_av_attr& attributes, void* context)
    : fid_av{{kClass, context, kAddressTableBase.get()},
             reinterpret_cast<fi_ops_av*>(kAddressTableOps.get())},
      domain_(domain),
      flags_(attributes.flags),
      library_(domain->library().CreateAddressVector().OrThrow()),
      peers_(generations_.emplace_back(std::make_unique<Peers>(kFirstCapacity)).get()) {}

int AddressTable::Open(fid_domain* domain, fi_av_attr* attributes, fid_av** result, void* context) {
  if (attributes == nullptr || static_cast<unsigned>(attributes->type) > FI_AV_TABLE) {
    return Refuse(FI_EINVAL, "unknown type of address vector");
  }
  if (attributes->name != nullptr) return Refuse(FI_ENOSYS, "address vectors cannot be shared");
  if ((attributes->flags & ~(FI_EVENT | FI_SYMMETRIC | FI_AV_USER_ID)) != 0) {
    return Refuse(FI_EINVAL, "unknown flags of an address vector");
  }
  *result = new AddressTable(As<FiDomain>(domain), *attributes, context);
  if (attributes->type == FI_AV_UNSPEC) attributes->type = FI_AV_TABLE;
  return 0;
}

int AddressTable::Close() {
  if (users() > 0)
    return Refuse(FI_EBUSY, "the address vector is bound; close its endpoints first");
  delete this;
  return 0;
}

int AddressTable::Bind(fid_t other, uint64_t flags) {
  if (flags != 0) return RefuseFlags(flags);
  auto* events = AsIf<FiEventQueue>(other);
  if (events == nullptr || events_) return Refuse(FI_EINVAL, "a vector takes one event queue");
  events_ = Use(events);
  return 0;
}

int AddressTable::Insert(const void* addresses, size_t count, fi_addr_t* indices, uint64_t flags,
                         void* context) {
  if (addresses == nullptr && count > 0) return -FI_EINVAL;
  const auto address_at = [addresses](size_t i) {
    return LoadAddress(static_cast<const std::byte*>(addresses) + i * Address::kSize);
  };
  return InsertEach(count, address_at, indices, flags, context);
}

int AddressTable::InsertService(const char* node, const char* service, fi_addr_t* index,
                                uint64_t flags, void* context) {
  if (node == nullptr && service == nullptr) return Refuse(FI_EINVAL, "give a node or a service");
  return InsertEach(
      1, [&](size_t) { return ParseAddress(node, service, 0); }, index, flags, context);
}

int AddressTable::InsertRange(const char* node, size_t nodes, const char* service, size_t services,
                              fi_addr_t* indices, uint64_t flags, void* context) {
  if (node == nullptr || service == nullptr || nodes > INT_MAX || services > INT_MAX) {
    return Refuse(FI_EINVAL, "fi_av_insertsym needs a node, a service and their counts");
  }
  const auto address_at = [&](size_t i) -> Result<Address> {
    const Result<std::string> host = CountOn(node, i / services);
    const Result<std::string> port = CountOn(service, i % services);
    if (!host.ok() || !port.ok()) return host.ok() ? port.status() : host.status();
    return ParseAddress(host->c_str(), port->c_str(), 0);
  };
  return InsertEach(nodes * services, address_at, indices, flags, context);
}

int AddressTable::InsertEach(size_t count, const std::function<Result<Address>(size_t)>& address_at,
                             fi_addr_t* indices, uint64_t flags, void* context) {
  const bool by_event = (flags_ & FI_EVENT) != 0;
  const uint64_t allowed = FI_MORE | FI_AV_USER_ID | (by_event ? 0 : FI_SYNC_ERR);
  if ((flags & ~allowed) != 0) return RefuseFlags(flags & ~allowed);
  if (by_event && !events_) return Refuse(FI_ENOEQ, "bind an event queue to the vector first");
  const bool has_ids = (flags & FI_AV_USER_ID) != 0;
  const bool lists_errors = (flags & FI_SYNC_ERR) != 0;
  if (count > INT_MAX || (has_ids && indices == nullptr) || (lists_errors && context == nullptr)) {
    return -FI_EINVAL;
  }

  int inserted = 0;
  for (size_t i = 0; i < count; ++i) {
    const Result<Address> address = address_at(i);
    std::unique_lock lock(mutex_);
    const Result<fi_addr_t> index =
        address.ok() ? InsertOne(*address, has_ids ? std::optional(indices[i]) : std::nullopt)
                     : address.status();
    lock.unlock();
    const int error = index.ok() ? 0 : -Refuse(index.status());
    if (indices != nullptr) indices[i] = index.ok() ? *index : FI_ADDR_NOTAVAIL;
    if (lists_errors) static_cast<int*>(context)[i] = error;
    if (index.ok()) {
      ++inserted;
    } else if (by_event) {
      events_->Add(Notice::Failed(&fid, context, i, error, index.status()));
    }
  }
  if (!by_event) return inserted;
  events_->Add(Notice::Done(FI_AV_COMPLETE, &fid, context, inserted));
  return 0;
}

Result<fi_addr_t> AddressTable::InsertOne(const Address& address, std::optional<uint64_t> user_id) {
  if (unused_.empty()) {
    if (const Peers& old = *peers_; slots_.size() == old.size()) {
      Peers& larger = *generations_.emplace_back(std::make_unique<Peers>(2 * old.size()));
      for (size_t i = 0; i < old.size(); ++i) larger[i] = old[i].load();
      peers_ = &larger;
    }
    slots_.emplace_back();
    unused_.insert(slots_.size() - 1);
  }
  const fi_addr_t index = *unused_.begin();
  // A vector that was opened for user ids gets them later, by fi_av_set_user_id.
  Slot slot{.address = address,
            .user_id = user_id.value_or((flags_ & FI_AV_USER_ID) != 0 ? kNoUserId : index)};
  if (const Status linked = Link(index, slot); !linked.ok()) {
    if (!IsName(address) || !MayAppear(linked)) return linked;
    unresolved_.insert(index);
  }
  unused_.erase(index);
  slots_[index] = slot;
  return index;
}

AddressTable::Slot* AddressTable::SlotAt(fi_addr_t index) {
  if (index >= slots_.size()) return nullptr;
  std::optional<Slot>& slot = slots_[index];
  return slot ? &*slot : nullptr;
}

Status AddressTable::Link(fi_addr_t index, Slot& slot) {
  const Result<Address> address = ResolveAddress(domain_->library(), slot.address);
  if (!address.ok()) {
    slot.next_attempt = Clock::now() + kResolveRetryInterval;
    return address.status();
  }
  const Result<Peer> peer = library_.Insert(*address, slot.user_id);
  if (!peer.ok()) return peer.status();
  Unlink(index);
  (*peers_)[index] = *peer;
  return {};
}

void AddressTable::Unlink(fi_addr_t index) {
  unresolved_.erase(index);
  const Peer peer = (*peers_)[index].exchange(kAnyPeer);
  if (peer == kAnyPeer) return;
  library_.Remove(peer).IgnoreError();
  if (!library_.Lookup(peer).ok()) return;
  // The address was inserted more than once, and completions now name another of its entries.
  for (fi_addr_t other = 0; other < slots_.size(); ++other) {
    if (Find(other) != peer) continue;
    library_.SetUserId(peer, SlotAt(other)->user_id).IgnoreError();
    return;
  }
}

int AddressTable::Remove(fi_addr_t* indices, size_t count, uint64_t flags) {
  if (flags != 0) return RefuseFlags(flags);
  const std::lock_guard lock(mutex_);
  for (size_t i = 0; i < count; ++i) {
    if (SlotAt(indices[i]) == nullptr) return RefuseIndex(indices[i]);
  }
  for (size_t i = 0; i < count; ++i) {
    Unlink(indices[i]);
    slots_[indices[i]].reset();
    unused_.insert(indices[i]);
  }
  return 0;
}

int AddressTable::Lookup(fi_addr_t index, void* address, size_t* size) {
  const std::lock_guard lock(mutex_);
  const Slot* slot = SlotAt(index);
  if (slot == nullptr) return RefuseIndex(index);
  // In this call a short buffer is no error.
  return StoreAddress(slot->address, address, size) == -FI_EINVAL ? -FI_EINVAL : 0;
}

const char* AddressTable::Describe(const void* address, char* buffer, size_t* size) {
  if (address == nullptr || size == nullptr) return nullptr;
  const std::string text = AddressText(LoadAddress(address));
  if (buffer != nullptr) std::snprintf(buffer, *size, "%s", text.c_str());
  *size = text.size() + 1;
  return buffer;
}

int AddressTable::SetUserId(fi_addr_t index, fi_addr_t user_id, uint64_t flags) {
  if (flags != 0) return RefuseFlags(flags);
  const std::lock_guard lock(mutex_);
  Slot* slot = SlotAt(index);
  if (slot == nullptr) return RefuseIndex(index);
  if (Find(index) != kAnyPeer) library_.SetUserId(Find(index), user_id).OrThrow();
  slot->user_id = user_id;
  return 0;
}

int AddressTable::Await(fi_addr_t index) {
  const std::lock_guard lock(mutex_);
  Slot* slot = SlotAt(index);
  if (slot == nullptr) return RefuseIndex(index);
  if (Find(index) != kAnyPeer) return 0;
  const Clock::time_point now = Clock::now();
  const Clock::time_point give_up =
      slot->give_up.value_or(now + domain_->settings().resolve_timeout);
  slot->give_up = give_up;
  if (now < slot->next_attempt && now < give_up) return -FI_EAGAIN;
  const Status linked = Link(index, *slot);
  if (linked.ok()) return 0;
  if (!MayAppear(linked)) return Refuse(linked);
  return now < give_up ? -FI_EAGAIN : Refuse(FI_EHOSTUNREACH, linked.message());
}

bool AddressTable::Follow(fi_addr_t index) {
  const std::lock_guard lock(mutex_);
  Slot* slot = SlotAt(index);
  const Peer before = Find(index);
  return slot != nullptr && IsName(slot->address) && Link(index, *slot).ok() &&
         Find(index) != before;
}

std::optional<uint64_t> AddressTable::UserIdOf(const Address& address) {
  const std::lock_guard lock(mutex_);
  // The sender may have one of the names that were inserted before it was up. An endpoint that had
  // no name cannot take one later.
  const std::vector<fi_addr_t> names(unresolved_.begin(), unresolved_.end());
  for (const fi_addr_t index : names) {
    if (address == last_stranger_ || library_.Find(address).ok()) break;
    Link(index, *SlotAt(index)).IgnoreError();
  }
  const Result<Peer> peer = library_.Find(address);
  if (!peer.ok()) {
    last_stranger_ = address;
    return std::nullopt;
  }
  return library_.Lookup(*peer).OrThrow().user_id;
}

}  // namespace weft::fi
