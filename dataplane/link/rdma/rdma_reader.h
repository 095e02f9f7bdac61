// RDMA reads, cut into pieces and striped over rails.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/link/rdma/rdma_fabric.h"
#include "dataplane/link/rdma/read_poller_load.h"
#include "weft/status.h"

namespace weft {

// This bounds the reads, from all peers together, that have started and not ended.
inline constexpr size_t kMaxReads = 65536;

struct RdmaReaderOptions {
  // The caller's thread, the home poller, counts as one. The others share out the devices.
  uint32_t pollers = 1;
  // How long the other pollers stay awake without work.
  Duration spin = std::chrono::microseconds(200);
  // Reads take turns by the piece, so a short read waits for no more than this of a long one.
  uint32_t piece_size = 512 * kKiB;
  // This many pieces from one peer may be in flight on one of our rails.
  uint32_t pieces_per_rail = 8;
  // How long a failed path rests at first. It doubles with each failure, up to 64 times this.
  Duration path_rest = std::chrono::seconds(1);
  // A rail that has pieces and completes none for this long is rebuilt.
  Duration stall_timeout = std::chrono::seconds(30);
};

struct ReadRequest {
  std::shared_ptr<ReadPeer> peer;
  ReadableRange source;  // All of it is read.
  std::shared_ptr<const RdmaRegistration> destination;
  uint64_t destination_offset = 0;
  uint64_t cookie = 0;  // The handler is given it back.
};

struct RailEvent {
  enum class Kind : uint8_t {
    kPathDown,     // Reads from `peer` avoid one pair of rails for a while.
    kPathUp,       // That pair works again.
    kPeerFailed,   // All reads from `peer` fail from now on. Handshake again.
    kReadRefused,  // Our own device refused a piece, and its read fails.
    kRailFailed,   // Our queue pair failed, and a rebuild has begun.
    kRailRebuilt,  // Send fabric->DescribeRails() to the fabric's peers, for their UpdatePeer().
  };

  Kind kind = Kind::kPathDown;
  const RdmaFabric* fabric = nullptr;
  size_t rail = 0;
  const ReadPeer* peer = nullptr;  // It is null for kRailFailed and kRailRebuilt.
  Status cause;
};

// It is called only from within RdmaReader::Poll(), and may call anything of the reader but Poll().
class ReadHandler {
 public:
  virtual ~ReadHandler() = default;

  // So many more bytes are in place, anywhere in the range.
  virtual void OnReadProgress(uint64_t cookie, uint64_t bytes) = 0;

  // It is called once for each read, and only when no device can write its destination any more.
  // kInvalidKey: the source refused the key or the range. kPeerUnreachable: no path works.
  // kProtocolError: see kPeerFailed. kCancelled. kInternal: our own device refused.
  virtual void OnReadDone(uint64_t cookie, ErrorCode error) = 0;

  virtual void OnRailEvent(const RailEvent& event) = 0;
};

using ReadId = uint64_t;

// A node has one. All calls but Create() belong to one thread, the home poller, and none blocks.
class RdmaReader {
 public:
  // `devices` are all that fabrics will read with. `handler` must outlive the reader.
  static Result<std::unique_ptr<RdmaReader>> Create(const RdmaDevices& devices,
                                                    const RdmaReaderOptions& options,
                                                    ReadHandler& handler);
  // Blocks until no device can write for it any more, and calls no handler. The fabrics that it
  // has read with can serve no other reader.
  virtual ~RdmaReader() = default;

  // Fails with kTryAgain at kMaxReads, and with kInvalidArgument or kOutOfRange if the destination
  // does not suit.
  virtual Result<ReadId> Start(ReadRequest request) = 0;
  // The read ends with kCancelled once its pieces in flight have. Ignores one that has ended.
  virtual void Cancel(ReadId id) = 0;

  // Takes the peer's new queue pairs after it rebuilt one. False if its devices have changed.
  virtual bool UpdatePeer(ReadPeer& peer, std::span<const RailAddress> peer_rails) = 0;
  // Has the fabric's queue pairs looked at, and rebuilt if they failed. One that only serves reads
  // fails without a sign, so call this every few seconds while the fabric has peers.
  virtual void CheckRails(const std::shared_ptr<RdmaFabric>& fabric) = 0;

  // Returns the work done. It costs next to nothing while there is no read.
  virtual uint32_t Poll(Instant now) = 0;
  // These work as Link's do. The descriptor covers the reader's timers too.
  virtual bool PrepareToSleep() = 0;
  virtual int wait_descriptor() const = 0;

  // There is one for each poller but the home poller.
  virtual std::vector<ReadPollerLoad> poller_loads() const = 0;
};

// Keeps the calling thread on those of its CPUs that belong to a NUMA node. False, and no change,
// if there are none or the node is unknown.
bool PinThreadToNumaNode(int node);

}  // namespace weft
