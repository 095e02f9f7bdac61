// What the reader keeps for each read, piece and rail.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "dataplane/base/list.h"
#include "dataplane/link/rdma/faults.h"
#include "dataplane/link/rdma/queue_pair_keeper.h"
#include "dataplane/link/rdma/rdma_reader.h"

namespace weft {

// One rail can have a long list of small pages under way at once.
inline constexpr uint32_t kMaxPiecesPerRail = 2048;
inline constexpr size_t kMaxPieces = 256 * kMaxRails;

class ReadPoller;
struct ReadPath;

struct Read {
  uint64_t id = 0;
  ReadRequest request;
  uint64_t cut = 0;         // How many bytes have become pieces.
  uint32_t pieces = 0;      // How many of its pieces exist now.
  uint64_t started_at = 0;  // Its peer's count of path failures when it started.
  ErrorCode error = ErrorCode::kOk;
  bool ended = false;
  ListLinks<Read> links;  // It is among its peer's uncut reads, or the reader's ended ones.
};
using ReadList = List<Read, &Read::links>;

// One work request. It belongs to a poller from Submit() until TakeFinished() returns it.
struct ReadPiece {
  enum class Outcome : uint8_t {
    kArrived,
    kFailed,     // See `error`.
    kAbandoned,  // The device may still write it, until its queue pair is stopped.
  };

  uint64_t id = 0;
  Read* read = nullptr;
  uint64_t offset = 0;  // Within the read.
  ReadPath* path = nullptr;
  uint32_t path_epoch = 0;
  uint32_t rebuilds_met = 0;

  ReadRail* rail = nullptr;
  Destination from;
  uint64_t remote_address = 0;
  MutableBytes into;
  uint32_t remote_key = 0;
  uint32_t local_key = 0;

  Outcome outcome = Outcome::kArrived;
  WorkError error;
  ListLinks<ReadPiece> links;
};
using ReadPieceList = List<ReadPiece, &ReadPiece::links>;

// A fabric's queue pair for reads on one device.
struct ReadRail {
  enum class State : uint8_t {
    kReady,
    kDraining,    // It has failed, and its poller is returning its pieces.
    kRebuilding,  // A background job is replacing its queue pair.
    kLost,        // An attempt at that has failed, so reads no longer wait for the rail.
  };

  RdmaFabric* fabric = nullptr;
  size_t index = 0;
  RdmaDevice* device = nullptr;
  uint32_t depth = 0;
  std::shared_ptr<QueuePairKeeper> keeper;

  // Only the home poller touches these.
  ReadPoller* poller = nullptr;
  State state = State::kReady;
  uint32_t in_poller = 0;
  Instant last_progress;
  bool stalled = false;
  ReadPieceList abandoned;

  // Asks the rail's poller to return the rail's pieces and let go of its queue pair.
  alignas(kCacheLine) std::atomic<bool> give_up{false};

  // Only the rail's poller touches these.
  ReadPieceList posted;
  ListLinks<ReadRail> links;
};

}  // namespace weft
