// The provider's addresses. All have the size of a weft::Address, and are either one of those, as
// fi_getname gives them, or a name made from a node and a service, whose owner need not be up yet.
#pragma once

#include <rdma/fabric.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include "weft/domain.h"
#include "weft/status.h"
#include "weft/types.h"

namespace weft::fi {

inline constexpr uint32_t kAddressFormat = FI_PROV_SPECIFIC | 0x5746;

// Takes a node and a service as fi_getinfo does; either may be null. Of the flags, only
// FI_NUMERICHOST counts.
Result<Address> ParseAddress(const char* node, const char* service, uint64_t flags);

Address LoadAddress(const void* bytes);
// Copies as much as `*size` allows, and sets it to the whole size. Returns -FI_ETOOSMALL if the
// address did not fit.
int StoreAddress(const Address& address, void* bytes, size_t* size);
// Returns "weft://...", which ParseAddress takes as a node.
std::string AddressText(const Address& address);

bool IsName(const Address& address);
// Returns the endpoint that a name asks for, or "" for a name without service or any other address.
std::string EndpointName(const Address& address);

// Asks once who has a name now. Other addresses come back as they are.
Result<Address> ResolveAddress(weft::Domain& domain, const Address& address);
// Returns whether a failure to resolve may pass once the peer or its gateway is up.
bool MayAppear(const Status& status);

// Returns the node or service `steps` after this one, for fi_av_insertsym.
Result<std::string> CountOn(const std::string& text, size_t steps);

}  // namespace weft::fi
