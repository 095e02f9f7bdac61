// What the read engine keeps for each read, piece and rail.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "dataplane/base/list.h"
#include "dataplane/link/rdma/faults.h"
#include "dataplane/link/rdma/queue_pair_keeper.h"
#include "dataplane/link/rdma/rdma_reader.h"

namespace weft {

inline constexpr uint32_t kMaxPiecesPerRail = 256;
inline constexpr size_t kMaxPieces = kMaxPiecesPerRail * kMaxRails;

class ReadPoller;
struct ReadPath;

struct Read {
  uint64_t id = 0;
  ReadRequest request;
  uint64_t cut = 0;         // Bytes that have become pieces.
  uint32_t pieces = 0;      // That exist now.
  uint64_t started_at = 0;  // On its peer's count of path failures.
  ErrorCode error = ErrorCode::kOk;
  bool ended = false;
  ListLinks<Read> links;  // Its peer's uncut reads, or the engine's ended ones.
};
using ReadList = List<Read, &Read::links>;

// One work request. It belongs to a lane from being pushed to it until it is popped back.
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
    kDraining,    // It has failed, and its lane is returning its pieces.
    kRebuilding,  // The background thread has it.
    kLost,        // The same, after an attempt that failed.
  };

  RdmaFabric* fabric = nullptr;
  size_t index = 0;
  RdmaDevice* device = nullptr;
  uint32_t depth = 0;
  std::shared_ptr<QueuePairKeeper> keeper;

  // The home poller's.
  ReadPoller* poller = nullptr;
  State state = State::kReady;
  uint32_t in_poller = 0;
  Instant last_progress;
  bool stalled = false;
  ReadPieceList abandoned;

  // Asks the lane to return the rail's pieces and let go of its queue pair.
  alignas(kCacheLine) std::atomic<bool> give_up{false};

  // The lane's.
  ReadPieceList posted;
  ListLinks<ReadRail> links;
};

}  // namespace weft
