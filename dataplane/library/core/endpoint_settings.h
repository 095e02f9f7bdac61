#pragma once

#include <cstdint>
#include <string>

#include "dataplane/formats/address.h"
#include "dataplane/formats/channel_records.h"
#include "dataplane/library/wait/pollable.h"
#include "weft/completion.h"
#include "weft/types.h"

namespace weft {

// What the program, its fabric and its gateway decided about an endpoint when it was opened.
struct EndpointSettings {
  std::string name;  // "F/D/E".
  EndpointAddress address;
  Capabilities capabilities = Capabilities::kAll;
  Classes classes = Classes::kAll;
  uint32_t send_queue_size = 0;
  uint32_t receive_queue_size = 0;
  uint32_t inline_threshold = kEagerLimit;
  uint64_t max_unexpected_bytes = 0;
  uint32_t max_unexpected_messages = 0;
  Duration peer_timeout = kDefaultPeerTimeout;
  uint32_t id = 0;
  bool own_queue = true;
  bool ordered = false;
  bool polls_yield = true;
  bool direct_local = true;  // If false, even peers of this node are reached through the gateway.
};

}  // namespace weft
