#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "dataplane/base/fifo.h"
#include "dataplane/base/pool.h"
#include "dataplane/library/buffers/payload.h"
#include "dataplane/library/channel/library_routes.h"
#include "dataplane/library/mover/list_writer.h"
#include "dataplane/library/mover/loan_slots.h"
#include "dataplane/library/mover/staging.h"
#include "dataplane/ring/ring.h"

namespace weft {

// What the gateway is to copy for an operation: all or part of a read or a write, or one loan. The
// ranges of a list count from the offset that this gives for their side.
struct CopyRequest {
  uint64_t op = 0;
  Payload* payload = nullptr;
  LibraryRoute* route = nullptr;
  uint64_t payload_offset = 0;
  uint64_t length = 0;
  bool push = false;  // The bytes go to the remote range. Else they come from it.
  const RegionHandle* region = nullptr;  // It holds the local bytes. If null, they are staged.
  uint64_t region_offset = 0;
  uint64_t* word = nullptr;  // If set, the 8 bytes that are read go here and not to the payload.
  EndpointId remote_endpoint = 0;  // Whose loan or grant the key is, or 0 if it is a region's.
  uint64_t remote_key = 0;
  uint64_t remote_offset = 0;
  // No byte moves unless the remote key opens this many from `remote_offset` on, too.
  uint64_t remote_extent = 0;
  bool continues = false;             // An earlier copy was of the same operation.
  std::optional<EarlyNotice> notice;  // It travels with each push.
};

class CopyListener {
 public:
  // A copy has ended, well or badly. It still counts among its payload's commands.
  virtual void OnCopied(const CopyRequest& copy, ErrorCode error) = 0;
  // The operation's payload has one command fewer.
  virtual void OnCommandEnded(uint64_t op) = 0;

 protected:
  ~CopyListener() = default;
};

// Has the gateway move bulk. It cuts copies into commands, stages ordinary memory, and repeats what
// a broken connection or a restart left undone. Copying a range twice does no harm, because its
// operation has not completed.
class GatewayCopies {
 public:
  // `fd` is the uplink's file. `trimmer` may be null.
  GatewayCopies(UplinkLayout layout, int fd, RingWriter& ring, LibraryRoutes& routes,
                Trimmer* trimmer)
      : ring_(ring),
        routes_(routes),
        writer_(ring),
        staging_(layout, fd, trimmer),
        loans_(layout) {}

  Staging& staging() { return staging_; }
  LoanSlots& loans() { return loans_; }

  // It takes the lists out of `ranges`, if there are any.
  void Start(const CopyRequest& request, CopyRanges* ranges = nullptr);
  // Ends the payload's copies as soon as the gateway lets go. No listener hears of those that have
  // no command under way.
  void Cancel(const Payload& payload);
  // Keeps a command on the payload, and keeps the staged span, until the gateway no longer reads
  // or writes by any loan or grant that was withdrawn before this call.
  void Fence(uint64_t op, Payload& payload, std::optional<StagedSpan> staged = std::nullopt);
  // Lets the loan's lease travel ahead of the record that announces the loan, if that helps.
  void SendLeaseAhead(const LibraryRoute& route, uint64_t loan, uint64_t length);

  bool has_work() const { return !ready_.empty() || !urgent_.empty() || !writer_.idle(); }
  // Writes what commands it can, and returns the work done.
  size_t WriteCommands();
  // Resumes all routes that were paused, or the one that has just come up.
  void Resume();
  void Resume(const LibraryRoute& route);

  void OnResult(CopyListener& listener, const CommandResult& result);
  // No gateway holds any of our commands now. `connected` says that a new one is there.
  void OnGatewayChanged(CopyListener& listener, bool connected);

 private:
  struct RouteCopies;
  struct Copy : CopyRequest {
    ListLinks<Copy> links;
    uint64_t id = 0;
    RouteCopies* group = nullptr;
    uint64_t issued = 0;  // Commands cover the bytes before this.
    uint32_t commands = 0;
    ErrorCode error = ErrorCode::kOk;
    CopyRanges ranges;
  };
  struct RouteCopies {
    explicit RouteCopies(const LibraryRoute& route) : staging(route) {}

    ListLinks<RouteCopies> links;
    List<Copy, &Copy::links> waiting;  // Those that have a command to write.
    uint32_t commands = 0;
    size_t strides = 0;  // Those of its commands' lists.
    StagingAccount staging;
    bool paused = false;  // The gateway said to try again, which waits for the next tick.
  };
  struct Command {
    uint64_t id = 0;
    Copy* copy = nullptr;  // Null for a fence.
    uint64_t op = 0;
    Payload* payload = nullptr;
    uint64_t offset = 0;  // Within the copy.
    uint64_t length = 0;
    std::optional<StagedSpan> staged;
    uint64_t loan = 0;  // The key by which the other gateway pulls a push.
    size_t strides = 0;
  };
  // A kCancel or a kFence that waits for room in the ring.
  struct Urgent {
    UplinkKind kind;
    CommandId id;
  };

  bool WriteNext(Copy& copy);
  void WriteInline(const Command& command);
  void BeginPullOrPush(Command& command);
  void Finish(CopyListener& listener, Command& finished, ErrorCode error);
  // Lets go of the command's loan and staged span, and takes the bytes that arrived there.
  void ReleaseMemory(const Command& command, bool succeeded);
  void Release(Copy& copy);
  // Moves a command's bytes between the payload and `staged`, which is staging or the ring.
  static void CopyStaged(const Command& command, std::byte* staged);
  static bool TravelsInline(const Copy& copy);
  static bool IsIdle(const Copy& copy);

  List<RouteCopies, &RouteCopies::links> ready_;  // Those with copies waiting.
  Fifo<Urgent> urgent_;
  RingWriter& ring_;
  LibraryRoutes& routes_;
  ListWriter writer_;
  Staging staging_;
  LoanSlots loans_;
  Pool<Copy> copies_;
  Pool<Command> commands_;
  std::unordered_map<const LibraryRoute*, RouteCopies> by_route_;
  size_t fences_sent_ = 0;
  bool connected_ = false;
};

}  // namespace weft
