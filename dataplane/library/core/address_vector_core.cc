#include "dataplane/library/core/address_vector_core.h"

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"

namespace weft {
namespace {

// The process has one sequence, so that no vector takes another's handle for its own.
uint32_t NextGeneration() {
  static std::atomic<uint32_t> last{0};
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

}  // namespace

Status CheckAddress(const EndpointAddress& address, FabricId fabric) {
  if (address.magic != EndpointAddress::kMagic || address.endpoint == 0) {
    return {ErrorCode::kInvalidArgument, "these bytes are not a Weft address"};
  }
  if (address.version != EndpointAddress::kVersion) {
    return {ErrorCode::kProtocolError,
            Concat("the address has version ", address.version, ", and this library reads ",
                   EndpointAddress::kVersion)};
  }
  if (address.fabric != fabric) {
    return {ErrorCode::kPermissionDenied, "the address belongs to another fabric"};
  }
  return {};
}

Result<Peer> AddressVectorCore::Insert(const Address& address, uint64_t user_id) {
  const EndpointAddress parts = EndpointAddress::From(address);
  WEFT_RETURN_IF_ERROR(CheckAddress(parts, fabric_));
  const std::lock_guard lock(mutex_);
  if (const auto known = by_address_.find(KeyOf(parts)); known != by_address_.end()) {
    ++slots_[known->second].insertions;
    return slots_[known->second].handle;
  }
  if (free_.empty()) {
    if (slots_.size() >= kMaxEntries) {
      return Status(ErrorCode::kResourceExhausted,
                    Concat("an address vector has ", kMaxEntries, " entries at most"));
    }
    free_.push_back(slots_.size());
    slots_.emplace_back();
  }
  const uint32_t number = free_.back();
  free_.pop_back();
  slots_[number] = {{address, user_id}, {kFirstIndex + number, NextGeneration()}, 1};
  by_address_.emplace(KeyOf(parts), number);
  ++version_;
  return slots_[number].handle;
}

Status AddressVectorCore::Check(Peer peer) const {
  const uint32_t number = peer.index - kFirstIndex;
  if (number < slots_.size() && slots_[number].handle == peer) return {};
  return {ErrorCode::kInvalidArgument, "the peer is not in the address vector"};
}

Status AddressVectorCore::Remove(Peer peer) {
  const std::lock_guard lock(mutex_);
  WEFT_RETURN_IF_ERROR(Check(peer));
  Slot& slot = slots_[peer.index - kFirstIndex];
  if (--slot.insertions != 0) return {};
  by_address_.erase(KeyOf(EndpointAddress::From(slot.entry.address)));
  slot = {};
  free_.push_back(peer.index - kFirstIndex);
  ++version_;
  return {};
}

Status AddressVectorCore::SetUserId(Peer peer, uint64_t user_id) {
  const std::lock_guard lock(mutex_);
  WEFT_RETURN_IF_ERROR(Check(peer));
  slots_[peer.index - kFirstIndex].entry.user_id = user_id;
  ++version_;
  return {};
}

Result<AddressEntry> AddressVectorCore::Lookup(Peer peer) const {
  const std::lock_guard lock(mutex_);
  WEFT_RETURN_IF_ERROR(Check(peer));
  return slots_[peer.index - kFirstIndex].entry;
}

std::optional<std::pair<Peer, uint64_t>> AddressVectorCore::Find(
    const EndpointAddress& address) const {
  const std::lock_guard lock(mutex_);
  const auto known = by_address_.find(KeyOf(address));
  if (known == by_address_.end() || address.fabric != fabric_) return std::nullopt;
  const Slot& slot = slots_[known->second];
  return std::pair(slot.handle, slot.entry.user_id);
}

std::vector<Peer> AddressVectorCore::Handles() const {
  const std::lock_guard lock(mutex_);
  std::vector<Peer> handles;
  handles.reserve(by_address_.size());
  for (const auto& [key, number] : by_address_) handles.push_back(slots_[number].handle);
  return handles;
}

}  // namespace weft
