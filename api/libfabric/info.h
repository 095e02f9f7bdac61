// fi_getinfo: what the provider offers, and how that meets a program's hints.
#pragma once

#include <rdma/fabric.h>

#include <cstddef>
#include <cstdint>
#include <memory>

#include "weft/types.h"

namespace weft::fi {

inline constexpr size_t kMaxQueueSize = 1 << 20;
inline constexpr size_t kMaxMessageSize = size_t{1} << 40;
// Programs size arrays by this limit, so it is IOV_MAX and not the library's own.
inline constexpr size_t kMaxListLength = 1024;

// The flags that an endpoint may have as its defaults.
inline constexpr uint64_t kTransmitDefaults = FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE |
                                              FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE |
                                              FI_MATCH_COMPLETE | FI_TRIGGER;
inline constexpr uint64_t kReceiveDefaults = FI_COMPLETION | FI_MULTI_RECV | FI_TRIGGER;

struct InfoDeleter {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, InfoDeleter>;

// Returns an empty fi_info for null.
Info CopyInfo(const fi_info* info);
// Replaces the source or the destination of an fi_info.
void SetAddress(const Address& address, void*& field, size_t& size);

// Adds what capabilities imply, such as FI_SEND and FI_RECV to a lone FI_MSG.
uint64_t CompleteCapabilities(uint64_t capabilities, fi_ep_type type);
// Whether an endpoint can be made as described. If not, logs why.
bool IsOffered(const fi_info& info);
// Says whether `info` asks for more order than endpoints keep by default.
bool NeedsStrictOrder(const fi_info& info);

int GetInfo(uint32_t version, const char* node, const char* service, uint64_t flags,
            const fi_info* hints, fi_info** result);

}  // namespace weft::fi
