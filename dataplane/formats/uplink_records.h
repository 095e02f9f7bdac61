// What an endpoint and its gateway say to each other over the uplink's rings.
//
// A *route* is one connection from this gateway to another, within the endpoint's fabric. Its
// number is never reused, not by the next gateway process either, so whatever carries an old number
// is stale. Routes are disposable: channels keep what is unacknowledged, and commands are repeated.
// The route to the gateway's own address is always up, and copies within the node.
#pragma once

#include <cstdint>

#include "dataplane/base/bytes.h"
#include "dataplane/base/ip_port.h"
#include "dataplane/formats/address.h"
#include "dataplane/formats/region_layout.h"
#include "weft/status.h"
#include "weft/types.h"

namespace weft {

using RouteId = uint32_t;  // Never 0.

// Commands that an endpoint may have unanswered, and gateways that it may have routes to. The
// gateway disconnects one that exceeds either.
inline constexpr size_t kMaxCommands = 4096;
inline constexpr size_t kMaxRoutes = 16384;
// The most that follows a ChannelHeader, and a WriteCommand.
inline constexpr size_t kMaxChannelPayload = 8 * kKiB + 64;
inline constexpr size_t kMaxInlineWrite = 1 * kKiB;

enum class UplinkKind : uint8_t {
  // Both ways: a ChannelHeader, then bytes that only the two libraries read. Gateways carry these
  // in order. A kData that meets a stale route or a full queue is sent again from its sender's
  // outbox. To an endpoint that does not exist, they answer kPeerGone.
  kData = 1,    // Numbered by `sequence`.
  kSignal = 2,  // Acknowledgements and probes. Dropped first, when a down ring is 3/4 full.

  // To the gateway.
  kOpenRoute = 16,  // RouteRequest. Answered by kRouteUp or kRouteFailed.
  kFlush = 17,      // ChannelHeader. The peer's gateway answers kFlushed if it put every kData of
                    // this channel from `acknowledged` up to `sequence` into the peer's ring.
  kPull = 18,       // CopyCommand: from the remote range to the local one. Answered by kDone.
  kPush = 19,       // CopyCommand: the other gateway pulls the local offer into its region.
  kWrite = 20,      // WriteCommand and its bytes. Answered by kDone.
  kCancel = 21,     // CommandId of an earlier command: hastens its kDone, if that is still to come.
  kFence = 22,      // CommandId. kDone follows once no offer or grant that was withdrawn before it
                    // is being read or written.
  kAtomic = 23,     // AtomicCommand, its ranges, the operands, the compare values. See atomics.h.

  // To the library. These are never dropped: they wait in the gateway while the ring is full.
  kHello = 32,        // No payload. A new gateway process: all routes and commands are void.
  kRouteUp = 33,      // RouteNotice. Precedes all that arrives by that route, asked for or not.
  kRouteDown = 34,    // RouteNotice. The gateway is redialling: kRouteUp or kRouteFailed follows.
  kRouteFailed = 35,  // RouteNotice, then the cause as text. Nothing follows until kOpenRoute.
  kPeerGone = 36,     // ChannelHeader (route and peer), after all that the peer sent.
  kFlushed = 37,      // The ChannelHeader of the kFlush.
  kDone = 38,         // CommandResult. The gateway is finished with that command's memory.
  kAtomicDone = 39,   // AtomicResult, then the earlier values if it fetched and succeeded.
};

// The flags that gateways set.
inline constexpr uint8_t kResent = 128;            // On kData: it comes from the sender's outbox.
inline constexpr uint8_t kMayHaveLostRecords = 1;  // On kPeerGone.

struct ChannelHeader {
  RouteId route = 0;
  uint16_t reserved = 0;
  uint8_t kind = 0;       // The libraries' own.
  uint8_t flags = 0;      // The libraries' own, but for those above.
  EndpointId peer = 0;    // Going up, the destination. Coming down, the source.
  uint32_t sequence = 0;  // Wraps.
  uint32_t acknowledged = 0;
};

struct RouteRequest {
  IpPort gateway;
};

struct RouteNotice {
  IpPort gateway;
  RouteId route = 0;                       // For kRouteUp.
  Transport transport = Transport::kNone;  // For kRouteUp.
  ErrorCode error = ErrorCode::kOk;        // For kRouteFailed.
  uint16_t reserved = 0;
};

using CommandId = uint64_t;

struct CopyCommand {
  CommandId id = 0;
  RouteId route = 0;
  uint32_t reserved = 0;
  uint64_t length = 0;
  // kPull: a read-write key of this node, or kStagingKey. kPush: the key of one of our offers.
  uint64_t local_key = 0;
  uint64_t local_offset = 0;
  // The key is a region's if this is 0. Otherwise it is of one of that endpoint's grants or (kPull
  // only) offers.
  EndpointId remote_endpoint = 0;
  uint64_t remote_key = 0;
  uint64_t remote_offset = 0;
};

struct WriteCommand {
  CommandId id = 0;
  RouteId route = 0;
  uint32_t reserved = 0;
  EndpointId remote_endpoint = 0;  // As in CopyCommand.
  uint64_t remote_key = 0;
  uint64_t remote_offset = 0;
};

struct CommandResult {
  CommandId id = 0;
  // kTryAgain: the route was stale or broke, or the memory's owner has yet to re-attach; repeat the
  // command. Else kOk, kCancelled, kInvalidKey, kOutOfRange, kPermissionDenied, kDataLoss, or
  // kPeerGone for an offer or a grant whose endpoint is.
  ErrorCode error = ErrorCode::kOk;
  uint8_t reserved[7] = {};
};

}  // namespace weft
