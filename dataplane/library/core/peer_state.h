#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/base/fifo.h"
#include "dataplane/library/channel/channel.h"
#include "dataplane/library/channel/local_channel.h"

namespace weft {

// All that an endpoint knows of one other.
struct PeerState {
  struct OwedReply {
    RecordKind kind;
    Reply reply;
    std::vector<std::byte> tail;
  };
  enum class Presence : uint8_t { kUnknown, kUp, kDown };

  // A program whose call was refused for want of room is taken to want the peer for this long.
  static constexpr Duration kInterestAfterRefusal = std::chrono::seconds(2);

  bool has_backlog() const {
    return !replies.empty() || !requests.empty() || !waiting.empty() || !streaming.empty() ||
           !transmitting.empty() || told_crowded;
  }

  Peer handle;
  std::unique_ptr<Channel> channel;  // Null once the peer is lost and its operations have failed.
  LocalChannel* local = nullptr;     // The same, if it is one.
  Status lost;                       // Why it is gone for good.
  uint32_t unfinished_sends = 0;     // Reads, writes and atomics too.
  uint32_t unfinished_receives = 0;  // Directed at it, matched with it, or served for it.
  // How the program knows it, as of that version of the address book.
  Peer shown;
  uint64_t user_id = kNoUserId;
  uint64_t book_version = 0;

  OpList waiting;       // Sends that the channel has yet to take, in order.
  OpList requests;      // The same for requests, which no unmatched message holds up.
  OpList streaming;     // Those with pieces to lend.
  OpList transmitting;  // Those that must be known to have arrived.
  Fifo<OwedReply> replies;
  ListLinks<PeerState> backlog_links;
  Lane lane;
  std::optional<Duration> stalled_for;  // See StallWatch.

  uint64_t weight_sent = 0;   // Of our requests that it has not answered.
  uint64_t weight_held = 0;   // Of its requests, until we have given it back.
  bool crowded = false;       // It has asked for no more notifications.
  bool told_crowded = false;  // We have asked that of it.
  uint32_t notifications_despite_crowding = 0;
  uint64_t ranges_for = 0;  // The request that `ranges` came ahead of.
  std::vector<RemoteRange> ranges;
  Pressure pressure_asked = Pressure::kNone;
  uint64_t bytes_despite_pressure = 0;

  EndpointAddress address;
  std::string name;
  bool resolved = false;  // The name came from a gateway.
  Presence presence = Presence::kUnknown;
  Status trouble;        // Why it was last out of reach.
  bool awaited = false;  // An inject has waited for the channel to connect, since that trouble.
  Instant wanted_until;  // Until then the channel is in use, though nothing waits in it.
};

}  // namespace weft
