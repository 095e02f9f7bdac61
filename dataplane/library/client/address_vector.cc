#include "weft/address_vector.h"

#include "dataplane/library/client/handles.h"

namespace weft {
namespace {

using internal::IsOpen;

Status NoVector() { return internal::NotOpen("address vector"); }

}  // namespace

AddressVector::AddressVector() = default;
AddressVector::AddressVector(std::shared_ptr<internal::AddressVectorState> state)
    : state_(std::move(state)) {}
AddressVector::AddressVector(AddressVector&&) noexcept = default;
AddressVector::~AddressVector() { internal::Drop(state_); }

AddressVector& AddressVector::operator=(AddressVector&& other) noexcept {
  AddressVector old(std::move(other));
  std::swap(state_, old.state_);
  return *this;
}

Result<Peer> AddressVector::Insert(const Address& address, uint64_t user_id) {
  if (!IsOpen(state_)) return NoVector();
  return state_->Insert(address, user_id);
}

Status AddressVector::Remove(Peer peer) {
  return IsOpen(state_) ? state_->Remove(peer) : NoVector();
}

Result<AddressEntry> AddressVector::Lookup(Peer peer) const {
  if (!IsOpen(state_)) return NoVector();
  return state_->Lookup(peer);
}

Result<Peer> AddressVector::Find(const Address& address) const {
  if (!IsOpen(state_)) return NoVector();
  if (const auto found = state_->Find(EndpointAddress::From(address))) return found->first;
  return Status(ErrorCode::kNotFound, "the address is not in the address vector");
}

Status AddressVector::SetUserId(Peer peer, uint64_t user_id) {
  return IsOpen(state_) ? state_->SetUserId(peer, user_id) : NoVector();
}

Status AddressVector::Close() {
  if (IsOpen(state_) && state_.use_count() > 1) {
    return {ErrorCode::kBusy, "the address vector is in use; close what is bound to it first"};
  }
  internal::Drop(state_);
  return {};
}

}  // namespace weft
