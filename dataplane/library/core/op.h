#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/base/list.h"
#include "dataplane/formats/channel_records.h"
#include "dataplane/library/buffers/payload.h"
#include "weft/operations.h"
#include "weft/status.h"
#include "weft/types.h"

namespace weft {

class Counter;
struct LibraryRoute;
struct Op;
struct OrderScope;

// What the program asked for, beside the memory and the peer.
struct OpOptions {
  uint64_t data = 0;
  CompletionLevel level = CompletionLevel::kInject;
  bool has_data = false;
  bool inject = false;
  bool fence = false;
  bool leaves_now = false;  // It is an inject that leaves in the current call, or is refused.
};

// What is reported when the operation ends.
struct OpOutcome {
  Status status;
  uint64_t message_size = 0;
  Instant sampled_at;  // When it was posted, if its latency is to be counted.
  Transport transport = Transport::kNone;
  bool silent = false;  // It shows in no queue or counter.
  bool spared = false;  // A cancel has let it go on, which happens only once.
};

// The operation's dealings with its other half, in the peer's library.
struct OpExchange {
  uint64_t other_half = 0;        // Its id there, or 0 while that is unknown.
  uint64_t fetched = 0;           // The bytes of the peer's loans that have arrived.
  uint64_t envelope_loan = 0;     // The key of the loan that went with the envelope or the request.
  uint32_t mark = 0;              // It is transmitted once the channel has passed this.
  bool awaits_done = false;       // The peer has yet to send its kDone.
  bool owes_receipt = false;      // We send a kDone when it ends.
  bool has_early_notice = false;  // Its pushes carry one.
};

// The operation's place behind triggers and fences.
struct OpOrder {
  std::shared_ptr<Counter> trigger;
  uint64_t threshold = 0;
  OrderScope* node = nullptr;  // That of its region's node, until it has taken effect.
  bool running = false;        // Its scope counts it as running.
  bool out_of_order = false;   // Its scope also counts it among those that bypass the channel.
};

// A receive whose buffer takes many messages, or one of those messages.
struct OpMultiReceive {
  Op* parent = nullptr;  // The receive whose buffer this message fills.
  uint64_t min_free = 0;
  uint64_t used = 0;
  uint32_t unfinished_messages = 0;
};

// A read, a write or an atomic, whether the program's own or one that we serve for a peer.
struct OpRma {
  // Who touches the memory at the other end.
  enum class Way : uint8_t { kPeer, kMapping, kGateway };

  Way way = Way::kPeer;
  AtomicSpec atomic;
  bool notice = false;  // It has taken effect, and all that is left is to tell the peer.
  std::shared_ptr<const RegionHandle> region;  // The target, unless a key names that.
  std::vector<RemoteRange> ranges;
  // If set, the target is this stride, which has gaps. `ranges` then holds one range with its
  // start, its key and the sum of its pieces' sizes.
  std::optional<Stride> stride;
  std::vector<ConstBytes> inputs;  // An atomic's operands and compare values, where they lie.
  std::vector<std::byte> bytes;    // A copy of those once it starts, or what a peer fetches.

  // These are for the way through the gateway.
  LibraryRoute* route = nullptr;
  uint64_t gateway_atomic = 0;  // Its id in GatewayAtomics.
  uint64_t generation = 0;      // The one in which it reads `region`.
  uint32_t unfinished_copies = 0;
  bool probing = false;   // Its copies only check its ranges.
  bool outdated = false;  // It named a generation that the region has left behind.
  bool reread = false;    // It has begun again for that reason, which it does only once.

  // These are for the way through the peer's library.
  size_t ranges_sent = 0;      // How many have gone ahead of our request.
  uint64_t weight = 0;         // What the peer's request counts against its budget.
  Fault fault = Fault::kNone;  // Why we refuse the peer's request.

  // Calls visit(range) for each piece of the target, until that returns false.
  template <typename Visit>
  void ForEachRange(Visit visit) const {
    for (uint64_t i = 0; i < (stride ? stride->count : ranges.size()); ++i) {
      const bool go_on =
          visit(stride ? RemoteRange{stride->start + i * stride->step, stride->size, ranges[0].key}
                       : ranges[i]);
      if (!go_on) return;
    }
  }
};

// An operation that could not finish at once: the program's, or our half of a peer's. It has a
// *head*, which is the fields before the payload, and then its parts. A plain receive that takes a
// short message whole touches only the head and its buffer, so nothing of it needs clearing.
struct Op {
  enum class Stage : uint8_t {
    kNew,
    kTriggered,     // It waits in its counter.
    kHeld,          // It waits in its scope, behind a fence.
    kPosted,        // It is a receive, and waits in the matcher.
    kWaiting,       // It is a send, and waits for its peer's channel.
    kRequesting,    // It is a request, and waits for its peer's channel.
    kAnnounced,     // Its envelope has gone.
    kStreaming,     // It has pieces to lend.
    kTransmitting,  // It is sent, and waits until the channel has passed its mark.
    kMoving,        // Bytes are coming to it, or a gateway is at work.
    kEnding,        // It completes once nothing refers to it.
  };

  ListLinks<Op> links;  // For the one list that its stage puts it in.
  uint64_t id = 0;
  Peer peer;
  uint64_t tag = 0;
  uint64_t ignore = 0;
  uint64_t match_order = 0;  // Its place among posted receives, or 0 until they are indexed.
  uint64_t context = 0;
  uint64_t serial = 0;  // Its place among all that the program has posted.
  Operation operation = Operation::kNone;
  Stage stage = Stage::kNew;  // Only this file assigns to it.
  bool tagged = false;
  bool report = false;  // Its success makes an entry.
  bool plain = false;   // It is a receive with one buffer and no options.
  bool multi = false;   // It is a receive that takes many messages.
  uint8_t match_table = 0;

  Payload payload;
  OpOptions options;
  OpOutcome outcome;
  OpExchange exchange;
  OpOrder order;
  ListLinks<Op> node_links;  // For the list of `order.node`.
  OpMultiReceive multi_receive;
  std::unique_ptr<OpRma> rma;  // Once made it stays, so that a steady load allocates nothing.

  // Whether the program posted it and it takes a place in the send queue.
  bool outbound() const { return operation != Operation::kReceive && !served(); }
  bool served() const { return operation >= Operation::kRemoteRead; }
  bool is_atomic() const {
    return operation == Operation::kAtomic || operation == Operation::kFetchAtomic;
  }
  bool failed() const { return !outcome.status.ok(); }
  OpRma::Way way() const { return rma != nullptr ? rma->way : OpRma::Way::kPeer; }
  bool is_notice() const { return rma != nullptr && rma->notice; }
  // Whether the peer or the gateway may know of it.
  bool has_left() const { return stage >= Stage::kAnnounced; }

  OpRma& MakeRma() {
    if (rma == nullptr) rma = std::make_unique<OpRma>();
    return *rma;
  }

  // Each of these moves it to a stage. StageList does that for the stages that are lists.
  void Restart() { stage = Stage::kNew; }
  void AwaitTrigger() { stage = Stage::kTriggered; }
  void AwaitMessage() { stage = Stage::kPosted; }
  void AwaitBytes() { stage = Stage::kMoving; }
  void AwaitEnd() { stage = Stage::kEnding; }
  void AwaitAcceptance(const Loan& loan) {
    stage = Stage::kAnnounced;
    payload.loans = loan.key != 0 ? 1 : 0;
    exchange.envelope_loan = loan.key;
  }

  // Makes the parts as new. Operations::New sets the head.
  void Clear();
};

using OpList = List<Op, &Op::links>;

// The operations that wait at one stage, oldest first.
template <Op::Stage kStage>
class StageList : public OpList {
 public:
  void PushBack(Op& op) {
    op.stage = kStage;
    OpList::PushBack(op);
  }
};

// The operations to one peer, or to the regions of one node, as far as their order goes.
struct OrderScope {
  StageList<Op::Stage::kHeld> held;
  ListLinks<OrderScope> links;
  uint32_t running = 0;
  uint32_t running_rma = 0;
  uint32_t running_out_of_order = 0;  // Their bytes do not travel in the channel's order.

  // A node's scope also has all operations on its regions that have yet to take effect, oldest
  // first. Those that notify a peer are held and run in that peer's scope.
  List<Op, &Op::node_links> on_regions;
  uint32_t unfinished = 0;
  uint32_t held_fences = 0;
};

}  // namespace weft
