// What an endpoint and its gateway say to each other over the uplink's rings.
//
// A *route* is one connection from the endpoint's shard to a shard of a gateway, in its fabric. Its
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

using RouteId = uint32_t;  // It is never 0.

// How many commands an endpoint may have unanswered, and how many routes it may have. The gateway
// disconnects one that exceeds either.
inline constexpr size_t kMaxCommands = 4096;
inline constexpr size_t kMaxRoutes = 16384;
// The most that a gateway holds of an endpoint's records while its down ring is full.
inline constexpr size_t kMaxHeldBytes = 8 * kMiB;
// The most bytes that may follow a ChannelHeader, and the most that may follow a WriteCommand.
inline constexpr size_t kMaxChannelPayload = 16 * kKiB + 64;
inline constexpr size_t kMaxInlineWrite = 1 * kKiB;
inline constexpr size_t kMaxInlineStrides = 128;

// Each kind's comment begins with the struct that such a record starts with.
enum class UplinkKind : uint8_t {
  // These two go both ways, as a ChannelHeader and then bytes that only the two libraries read.
  // Gateways carry them in order. A kData that meets a stale route or a full queue is sent again
  // from its sender's outbox. One for an endpoint that does not exist is answered by kPeerGone.
  kData = 1,    // It is numbered by `sequence`.
  kSignal = 2,  // It is an acknowledgement or a probe, and is dropped where a queue is full.

  // These go to the gateway.
  kKept = 15,  // ChannelHeader, then a KeptRecord. It stands for a kData with that record's bytes.
  kOpenRoute = 16,  // RouteRequest. It is answered by kRouteUp or kRouteFailed.
  kFlush = 17,      // ChannelHeader. The peer's gateway answers kFlushed if it put every kData of
                    // this channel from `acknowledged` up to `sequence` into the peer's ring.
  kPull = 18,       // CopyCommand. It copies the remote range to the local one, and kDone follows.
  kPush = 19,       // CopyCommand, then an EarlyNotice or nothing. The other gateway pulls the
                    // local loan, and kDone follows.
  kWrite = 20,      // WriteCommand, then its strides and its bytes. It is answered by kDone.
  kCancel = 21,     // CancelCommand.
  kFence = 22,      // FenceCommand.
  kAtomic = 23,     // AtomicCommand, then its ranges, the operands and the compare values.
  kList = 24,       // ListHeader, then strides, for the next kPull or kPush that has lists.
  kLease = 25,      // LeaseAhead. Nothing answers it.

  // These go to the library. They are never dropped, but wait in the gateway while the ring is
  // full.
  kHello = 32,        // It is empty. The gateway process is new, so routes and commands are void.
  kRouteUp = 33,      // RouteNotice. It precedes all that arrives by that route, asked for or not.
  kRouteDown = 34,    // RouteNotice. The gateway is redialling: kRouteUp or kRouteFailed follows.
  kRouteFailed = 35,  // RouteNotice, then the cause as text. Nothing follows until kOpenRoute.
  kPeerGone = 36,     // ChannelHeader, with the route and the peer. It follows the peer's records.
  kFlushed = 37,      // ChannelHeader, as the kFlush had it.
  kDone = 38,         // CommandResult. The gateway is finished with that command's memory.
  kAtomicDone = 39,   // AtomicResult, then the earlier values if it fetched and succeeded.
  kRoundTrip = 40,    // RoundTripNotice. It comes now and then, for a route that is in use.

  // This goes to the library only if there is room.
  kLanded = 41,  // ChannelHeader, with the route and the writer, and then an EarlyNotice.
};

// A gateway sets this flag on a kData that it has taken from the sender's outbox.
inline constexpr uint8_t kResent = 128;
// A gateway sets this flag on a kPeerGone unless it knows that all the peer's records have arrived.
inline constexpr uint8_t kMayHaveLostRecords = 1;

struct ChannelHeader {
  RouteId route = 0;
  uint16_t reserved = 0;
  uint8_t kind = 0;       // Only the libraries read it.
  uint8_t flags = 0;      // Only the libraries set any, but for the two above.
  EndpointId peer = 0;    // Going up it is the destination, and coming down it is the source.
  uint32_t sequence = 0;  // It wraps around.
  uint32_t acknowledged = 0;
};

// Where a record lies in the outbox, from which the gateway takes it with one copy.
struct KeptRecord {
  uint32_t slot = 0;
  uint32_t position = 0;
};

struct RouteRequest {
  IpPort gateway;
  ShardNumber shard = 0;
  uint8_t reserved[7] = {};
};

struct RouteNotice {
  IpPort gateway;
  // kRouteUp gives the route and the transport, and kRouteFailed gives the error.
  RouteId route = 0;
  Transport transport = Transport::kNone;
  ErrorCode error = ErrorCode::kOk;
  ShardNumber shard = 0;
  uint8_t reserved = 0;
};

struct RoundTripNotice {
  RouteId route = 0;
  uint32_t microseconds = 0;  // The shortest that the gateway has seen lately.
};

using CommandId = uint64_t;

struct CopyCommand {
  CommandId id = 0;
  RouteId route = 0;
  uint8_t has_lists = 0;  // It takes the lists of the kList records before it.
  uint8_t continues = 0;  // An earlier command was of the same operation.
  uint8_t reserved[2] = {};
  uint64_t length = 0;
  // A pull gives a read-write key of this node, or kStagingKey. A push gives the key of a loan.
  uint64_t local_key = 0;
  uint64_t local_offset = 0;
  // If this is 0, `remote_key` opens a region. Otherwise it opens a grant of that endpoint or, in a
  // pull, one of its loans.
  EndpointId remote_endpoint = 0;
  uint64_t remote_key = 0;
  uint64_t remote_offset = 0;
  // No byte moves unless the remote key opens this many from `remote_offset` on, too.
  uint64_t remote_extent = 0;
};

// Travels with each push of a write that a peer must hear of, so that the peer's gateway can tell
// it as soon as all have landed. That may fail to happen, so the usual notice follows in any case.
struct EarlyNotice {
  EndpointId writer = 0;  // The writer's gateway fills this in.
  EndpointId target = 0;
  uint64_t id = 0;  // That of the usual notice.
  uint64_t data = 0;
  uint64_t length = 0;  // That of the whole write.
  uint32_t mark = 0;    // It must not overtake the channel's records before this one.
  uint8_t has_data = 0;
  uint8_t is_repeat = 0;  // An earlier push may have brought the same bytes.
  uint8_t reserved[2] = {};
};

struct WriteCommand {
  CommandId id = 0;
  RouteId route = 0;
  uint8_t strides = 0;  // They count from `remote_offset`. With none, the bytes go to one range.
  uint8_t reserved[3] = {};
  EndpointId remote_endpoint = 0;  // It means what it does in a CopyCommand.
  uint64_t remote_key = 0;
  uint64_t remote_offset = 0;
};

// Hastens the kDone of an earlier command, if that is still to come.
struct CancelCommand {
  CommandId id = 0;
};

// Its kDone comes once no loan or grant that was withdrawn before it is being read or written.
struct FenceCommand {
  CommandId id = 0;
};

// A shorter pull goes by sends, as the pins and the lease cost more than the copies that they save.
inline constexpr uint64_t kLeastReadBytes = 64 * kKiB;

// Says that a record which announces this loan follows, so that its lease can travel ahead of that.
struct LeaseAhead {
  RouteId route = 0;
  uint32_t reserved = 0;
  uint64_t loan = 0;
  uint64_t length = 0;
};

struct CommandResult {
  CommandId id = 0;
  // kTryAgain asks for the command to be repeated, because the route was stale or broke, or the
  // memory's owner has yet to re-attach. The other results are kOk, kCancelled, kInvalidKey,
  // kOutOfRange, kPermissionDenied, kDataLoss, and kPeerGone if a loan's or grant's endpoint is
  // gone.
  ErrorCode error = ErrorCode::kOk;
  uint8_t reserved[7] = {};
};

}  // namespace weft
