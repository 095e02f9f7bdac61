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
#include "dataplane/library/core/op.h"
#include "dataplane/library/mover/mover.h"

namespace weft {

struct Unexpected;

// All that an endpoint knows of one other.
struct PeerState {
  struct OwedReply {
    RecordKind kind;
    Reply reply;
    std::vector<std::byte> tail;
  };
  // What keeps requests in either direction within their bounds.
  struct RequestAccount {
    uint64_t weight_sent = 0;   // The weight of our requests that it has not answered.
    uint64_t weight_held = 0;   // The weight of its requests that we have not answered.
    bool crowded = false;       // It has asked for no more notifications.
    bool told_crowded = false;  // We have asked it for no more notifications.
    uint32_t notifications_despite_crowding = 0;
    uint64_t ranges_for = 0;  // The request that `ranges` came ahead of.
    std::vector<RemoteRange> ranges;
  };
  // A message that is coming in parts. With neither a receive nor a store, its parts are dropped.
  struct Assembly {
    uint64_t receive = 0;
    Unexpected* store = nullptr;  // It enters the matcher once it is whole.
    uint32_t size = 0;
    uint32_t arrived = 0;
  };
  enum class Presence : uint8_t { kUnknown, kUp, kDown };

  bool has_backlog() const {
    return !replies.empty() || !requests.empty() || !waiting.empty() || !streaming.empty() ||
           !transmitting.empty() || request_account.told_crowded;
  }
  uint32_t& UnfinishedLike(const Op& op) {
    return op.outbound() ? unfinished_sends : unfinished_receives;
  }
  // A program whose call was refused for want of room still wants the peer, so we keep in touch.
  void NoteRefusedCall() { wanted_until = RoughlyNow() + std::chrono::seconds(2); }

  Peer handle;
  // The channel and the mover are null once the peer is lost and its operations have failed.
  std::unique_ptr<Channel> channel;
  LocalChannel* local = nullptr;     // The channel, if it is a local one. The quick paths use it.
  Status lost;                       // Why it is gone for good.
  uint32_t unfinished_sends = 0;     // This includes reads, writes and atomics.
  uint32_t unfinished_receives = 0;  // Those directed at it, matched with it, or served for it.
  // How the program knows it, as of that version of the address vector.
  Peer shown;
  uint64_t user_id = kNoUserId;
  uint64_t vector_version = 0;

  StageList<Op::Stage::kWaiting> waiting;
  StageList<Op::Stage::kRequesting> requests;  // A blocked send delays none of these.
  StageList<Op::Stage::kStreaming> streaming;
  StageList<Op::Stage::kTransmitting> transmitting;
  Fifo<OwedReply> replies;
  ListLinks<PeerState> backlog_links;
  std::unique_ptr<Mover> mover;
  OrderScope scope;
  RequestAccount request_account;
  Assembly assembly;
  std::optional<Duration> stalled_for;  // See StallWatch.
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
