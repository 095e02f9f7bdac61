#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "dataplane/link/rdma/read_state.h"

namespace weft {

// One of our rails and one of the peer's.
struct ReadPath {
  ReadRail* rail = nullptr;
  size_t remote_rail = 0;
  AddressHandle handle;

  uint32_t in_flight = 0;
  uint64_t bytes_in_flight = 0;
  // Rises with each setback, so that the pieces which were in flight together count as one.
  uint32_t epoch = 0;
  // After a setback the path rests, and then carries one piece at a time until one arrives.
  Duration rest{};
  Instant rests_until;
  uint64_t down_since = 0;  // The peer's count of path failures when it last failed, or else 0.
};

// The paths to one peer in one fabric. Once made, it is the home poller's to use.
class ReadPeer {
 public:
  // It blocks while it makes the address handles.
  static Result<std::shared_ptr<ReadPeer>> Connect(
      std::shared_ptr<RdmaFabric> fabric,
      std::span<const std::shared_ptr<ProtectionDomain>> domains,
      std::span<const RailAddress> theirs);

  // A path that can take a piece of `read` now, each in turn. If there is none, this brings
  // `next_chance` forward to when a rest ends.
  ReadPath* NextPath(const Read& read, uint32_t pieces_per_rail, uint32_t piece_size, Instant now,
                     Instant& next_chance);
  // Whether a path may yet carry `read`. Each gets one chance to fail during a read.
  bool HasHope(const Read& read, Instant now) const;
  bool Update(std::span<const RailAddress> theirs);

  std::shared_ptr<RdmaFabric> fabric;  // It is first, so that it outlives the address handles.
  std::vector<RailAddress> rails;
  std::vector<ReadPath> paths;
  uint32_t max_read_size = UINT32_MAX;
  uint64_t path_failures = 0;
  bool failed = false;

  ReadList uncut;
  ReadPieceList to_repeat;
  ListLinks<ReadPeer> links;

 private:
  size_t next_path_ = 0;
  uint32_t paths_per_rail_ = 1;
};

}  // namespace weft
