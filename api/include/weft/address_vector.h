#pragma once

#include <cstdint>
#include <memory>

#include "weft/completion.h"
#include "weft/status.h"
#include "weft/types.h"

namespace weft {

namespace internal {
class AddressVectorState;
}  // namespace internal

struct AddressEntry {
  Address address;
  uint64_t user_id = kNoUserId;
};

// Holds peers whose handles are valid on every endpoint that is bound to it. No call blocks or
// makes traffic, and any thread may use it.
class WEFT_API AddressVector {
 public:
  AddressVector();
  AddressVector(AddressVector&&) noexcept;
  AddressVector& operator=(AddressVector&&) noexcept;
  // The vector lasts until the endpoints that are bound to it have closed.
  ~AddressVector();

  // Completions and events that concern the peer carry `user_id`. An address that is there already
  // keeps its handle and its id, and needs one Remove more.
  Result<Peer> Insert(const Address& address, uint64_t user_id = kNoUserId);
  // The handle is refused from now on. Operations already accepted go on.
  Status Remove(Peer peer);
  Result<AddressEntry> Lookup(Peer peer) const;
  Result<Peer> Find(const Address& address) const;
  Status SetUserId(Peer peer, uint64_t user_id);

  // Fails with kBusy while an endpoint is bound to the vector.
  Status Close();

 private:
  friend class Domain;
  friend class Endpoint;
  explicit AddressVector(std::shared_ptr<internal::AddressVectorState> state);

  std::shared_ptr<internal::AddressVectorState> state_;
};

}  // namespace weft
