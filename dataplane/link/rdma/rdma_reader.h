// RDMA reads, cut into pieces and striped over rails.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>

#include "dataplane/base/clock.h"
#include "dataplane/link/rdma/rdma_fabric.h"
#include "weft/status.h"

namespace weft {

class ReadPeer;

// This bounds the reads, from all peers together, that have started and not ended.
inline constexpr size_t kMaxReads = 65536;

struct RdmaReaderOptions {
  // Reads take turns by the piece, so a short read waits for no more than this of a long one.
  uint32_t piece_size = 512 * kKiB;
  // This many pieces from one peer may be in flight on one of our rails.
  uint32_t pieces_per_rail = 8;
  // How long a failed path rests at first. It doubles with each failure, up to 64 times this.
  Duration path_rest = std::chrono::seconds(1);
  // A rail that has pieces and completes none for this long is rebuilt.
  Duration stall_timeout = std::chrono::seconds(30);
};

// One range of a read. It is not empty, and one key of each device opens it at each end.
struct ReadSegment {
  const ReadableRange* source = nullptr;  // It holds the range, and has its keys.
  uint64_t address = 0;
  uint64_t length = 0;
  const RdmaRegistration* destination = nullptr;  // It is for reads in the peer's fabric.
  std::byte* into = nullptr;
};

struct ReadRequest {
  std::shared_ptr<ReadPeer> peer;
  // These, and what they point to, stay as they are until the read ends or the reader has gone.
  std::span<const ReadSegment> segments;
  uint64_t cookie = 0;  // The handler is given it back.
};

struct RailEvent {
  enum class Kind : uint8_t {
    kPathDown,     // Reads from `peer` avoid one pair of rails for a while.
    kPathUp,       // That pair works again.
    kPeerFailed,   // All reads from `peer` fail from now on. Handshake again.
    kReadRefused,  // Our own device refused a piece, and its read fails.
    kRailFailed,   // Our queue pair failed, and a rebuild has begun.
  };

  Kind kind = Kind::kPathDown;
  const RdmaFabric* fabric = nullptr;
  size_t rail = 0;
  const ReadPeer* peer = nullptr;  // It is null for kRailFailed.
  Status cause;
};

// It is called only from within RdmaReader::Poll(), and may call anything of the reader but Poll().
class ReadHandler {
 public:
  virtual ~ReadHandler() = default;

  // It is called once for each read, and only when no device can write its destination any more.
  // kInvalidKey: the source refused the key or the range. kPeerUnreachable: no path works.
  // kProtocolError: see kPeerFailed. kCancelled. kInternal: our own device refused.
  virtual void OnReadDone(uint64_t cookie, ErrorCode error) = 0;

  virtual void OnRailEvent(const RailEvent& event) = 0;
};

using ReadId = uint64_t;

// Each shard has one. All calls belong to that shard's thread, and none blocks.
class RdmaReader {
 public:
  // `handler` must outlive the reader.
  static Result<std::unique_ptr<RdmaReader>> Create(const RdmaReaderOptions& options,
                                                    ReadHandler& handler);
  // Blocks until no device can write for it any more, and calls no handler. The ReadRails that it
  // has read with can serve no other reader.
  virtual ~RdmaReader() = default;

  // Fails with kTryAgain at kMaxReads.
  virtual Result<ReadId> Start(ReadRequest request) = 0;
  // The read ends with kCancelled once its pieces in flight have. Ignores one that has ended.
  virtual void Cancel(ReadId id) = 0;

  // Call it after giving a peer new paths or addresses, as reads may be waiting for those.
  virtual void OnPathsChanged() = 0;

  // Returns the work done. It costs next to nothing while there is no read.
  virtual uint32_t Poll(Instant now) = 0;
  // These work as Link's do. The descriptor covers the reader's timers too.
  virtual bool PrepareToSleep() = 0;
  virtual int wait_descriptor() const = 0;
};

}  // namespace weft
