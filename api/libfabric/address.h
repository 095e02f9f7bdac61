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

// As fi_getinfo takes them; either may be null. Of the flags, FI_NUMERICHOST counts.
Result<Address> ParseAddress(const char* node, const char* service, uint64_t flags);

Address LoadAddress(const void* bytes);
// Copies as much as `*size` allows and sets it to the whole size. -FI_ETOOSMALL if that is more.
int StoreAddress(const Address& address, void* bytes, size_t* size);
// "weft://...", which ParseAddress takes as a node.
std::string AddressText(const Address& address);

bool IsName(const Address& address);
// The endpoint that a name asks for. Empty for any other address, and for a name without service.
std::string EndpointName(const Address& address);

// Asks once who has a name now. Other addresses come back as they are.
Result<Address> ResolveAddress(weft::Domain& domain, const Address& address);
// Whether that failure may pass once the peer or its gateway is up.
bool MayAppear(const Status& status);

// The node or service `steps` after this one, for fi_av_insertsym.
Result<std::string> CountOn(const std::string& text, size_t steps);

}  // namespace weft::fi
