#pragma once

#include <cstdint>
#include <optional>

#include "dataplane/base/fifo.h"
#include "dataplane/base/pool.h"
#include "dataplane/library/channel/route.h"
#include "dataplane/library/mover/staging.h"
#include "dataplane/ring/ring.h"

namespace weft {

class CopierEvents {
 public:
  // A task has ended, well or badly. It still pins its operation.
  virtual void OnCopied(const CopyTask& task) = 0;
  // One of the operation's pins has gone.
  virtual void OnUnpinned(Op& op) = 0;

 protected:
  ~CopierEvents() = default;
};

// Has the gateway move bulk bytes: cuts tasks into commands, stages ordinary memory, and repeats
// what a broken connection or a restart left undone. Copying a range twice does no harm, as its
// operation has not completed.
class GatewayCopies {
 public:
  GatewayCopies(CopierEvents& events, RingWriter& ring, Staging& staging, LoanSlots& offers)
      : events_(events), ring_(ring), staging_(staging), offers_(offers) {}

  // Pins `task.op` until the task ends.
  void Start(const CopyTask& task);
  // Ends the operation's tasks as soon as the gateway lets go.
  void Cancel(const Op& op);
  // Withdraws an offer. `op` stays pinned, and the slot taken, until no read of it is under way.
  void Recall(Op& op, uint64_t offer, std::optional<uint64_t> slot);
  // The second half of that, for what has been withdrawn already.
  void Fence(Op& op, std::optional<uint64_t> slot = std::nullopt);

  bool has_work() const { return !routes_.empty() || !chores_.empty(); }
  // Issues what commands it can, and returns their number.
  size_t Issue();
  // Resumes paused routes.
  void Tick();

  void OnResult(const CommandResult& result);
  // No gateway holds any of our commands now. `connected`: a new one is there.
  void OnGatewayChanged(bool connected);

 private:
  struct Command {
    uint64_t id = 0;
    CopyTask* task = nullptr;  // Null for a fence.
    Op* op = nullptr;
    uint64_t offset = 0;  // Within the task.
    uint64_t length = 0;
    std::optional<uint64_t> slot;
    uint64_t offer = 0;
  };
  // A kCancel or kFence that waits for room in the ring.
  struct Chore {
    UplinkKind kind;
    CommandId id;
  };

  bool IssueNext(CopyTask& task);
  void Write(Command& command, bool inline_write);
  void Finish(Command& command, ErrorCode error);
  void EndIfIdle(CopyTask& task);

  CopierEvents& events_;
  RingWriter& ring_;
  Staging& staging_;
  LoanSlots& offers_;
  Pool<CopyTask> tasks_;
  Pool<Command> commands_;
  List<LibraryRoute, &LibraryRoute::copy_links>
      routes_;  // Those with tasks that have a command to issue.
  Fifo<Chore> chores_;
  size_t fences_sent_ = 0;
  bool connected_ = false;
};

}  // namespace weft
