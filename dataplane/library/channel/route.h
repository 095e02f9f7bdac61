#pragma once

#include <cstdint>
#include <unordered_map>

#include "dataplane/base/clock.h"
#include "dataplane/base/ip_port.h"
#include "dataplane/base/list.h"
#include "dataplane/formats/uplink_records.h"
#include "dataplane/library/core/op.h"

namespace weft {

class RemoteChannel;
struct LibraryRoute;

// Part of an operation that the gateway carries out: a range of a read or a write, or one loan.
struct CopyTask {
  ListLinks<CopyTask> links;
  uint64_t id = 0;
  Op* op = nullptr;
  LibraryRoute* route = nullptr;
  uint64_t buffer_offset = 0;
  uint64_t length = 0;
  bool push = false;
  const RegionHandle* region = nullptr;  // Holds the local bytes, which are otherwise staged.
  uint64_t region_offset = 0;
  uint64_t* word = nullptr;  // If set, the 8 bytes that are read go here and not to the operation.
  EndpointId remote_endpoint = 0;
  uint64_t remote_key = 0;
  uint64_t remote_offset = 0;

  uint64_t issued = 0;  // Commands cover the bytes before this.
  uint32_t commands = 0;
  ErrorCode error = ErrorCode::kOk;
};

struct AtomicTask {
  ListLinks<AtomicTask> links;
  uint64_t id = 0;
  Op* op = nullptr;  // Null once it has failed.
  LibraryRoute* route = nullptr;
  EndpointId grantor = 0;
  uint64_t serial = 0;  // 0 until its turn comes.
  uint64_t session = 0;
  bool in_flight = false;
  bool in_doubt = false;  // It may have been executed.
};

// An endpoint's way to one gateway, across any number of connections to it.
struct LibraryRoute {
  IpPort gateway;
  RouteId id = 0;  // 0 while it is down.
  Transport transport = Transport::kNone;
  bool requested = false;  // The gateway is dialling, or is about to be asked to.
  Instant failed_at;
  std::unordered_map<EndpointId, RemoteChannel*> channels;
  ListLinks<LibraryRoute> request_links;

  // The GatewayCopies's.
  ListLinks<LibraryRoute> copy_links;
  List<CopyTask, &CopyTask::links> tasks;  // Those with a command to issue.
  uint32_t commands = 0;
  uint32_t staging_slots = 0;
  bool paused = false;  // Until the next tick, after a kTryAgain.

  // The GatewayAtomics's.
  ListLinks<LibraryRoute> atomic_links;
  List<AtomicTask, &AtomicTask::links> atomics;  // Unanswered, oldest first.
  uint64_t session = 0;
  uint64_t last_serial = 0;
  bool atomics_paused = false;
};

}  // namespace weft
