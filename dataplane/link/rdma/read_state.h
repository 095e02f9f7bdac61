// What the reader keeps for each read, piece and rail.
#pragma once

#include <cstdint>
#include <memory>

#include "dataplane/base/list.h"
#include "dataplane/link/rdma/faults.h"
#include "dataplane/link/rdma/queue_pair_keeper.h"
#include "dataplane/link/rdma/rdma_reader.h"

namespace weft {

// One rail can have a long list of small pages under way at once.
inline constexpr uint32_t kMaxPiecesPerRail = 2048;
inline constexpr size_t kMaxPiecesInFlight = 256 * kMaxRails;

struct ReadPath;
struct ReadRail;

struct Read {
  bool is_cut() const { return next == request.segments.data() + request.segments.size(); }

  uint64_t id = 0;
  ReadRequest request;
  const ReadSegment* next = nullptr;  // All before it have become pieces, and `cut` bytes of it.
  uint64_t cut = 0;
  uint32_t pieces = 0;      // How many of its pieces exist now.
  uint64_t started_at = 0;  // Its peer's count of path failures when it started.
  ErrorCode error = ErrorCode::kOk;
  bool ended = false;
  ListLinks<Read> links;  // It is among its peer's uncut reads, or the reader's ended ones.
};
using ReadList = List<Read, &Read::links>;

// One work request.
struct ReadPiece {
  uint64_t id = 0;
  Read* read = nullptr;
  const ReadSegment* segment = nullptr;
  uint64_t offset = 0;  // Within the segment.
  uint32_t size = 0;
  uint32_t rebuilds_met = 0;
  ReadPath* path = nullptr;
  ReadRail* rail = nullptr;
  uint32_t path_epoch = 0;
  ListLinks<ReadPiece> links;
};
using ReadPieceList = List<ReadPiece, &ReadPiece::links>;

// A queue pair for reads on one device. Once it is made, only its shard touches it.
struct ReadRail {
  enum class State : uint8_t {
    kReady,
    kRebuilding,  // A background job is replacing its queue pair.
    kLost,        // An attempt at that has failed, so reads no longer wait for the rail.
  };

  const RdmaFabric* fabric = nullptr;
  size_t index = 0;
  RdmaDevice* device = nullptr;
  uint32_t depth = 0;
  bool borrowed = false;
  std::shared_ptr<QueuePairKeeper> keeper;

  State state = State::kReady;
  uint32_t in_flight = 0;
  ReadPieceList posted;
  // The device may still write these, until the queue pair that they were posted on has stopped.
  ReadPieceList abandoned;
  Instant last_progress;
  ListLinks<ReadRail> links;
};

}  // namespace weft
