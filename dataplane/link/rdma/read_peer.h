#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "dataplane/link/rdma/read_rails.h"

namespace weft {

// One of our rails and one of the peer's.
struct RailPair {
  bool operator==(const RailPair&) const = default;

  uint8_t ours = 0;
  uint8_t theirs = 0;
};

struct ReadPath {
  RailPair rails;
  // Reads take it only in place of one that is down, or if they can take no other.
  bool spare = false;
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

// The paths on which one connection reads from its peer. Each end needs an address handle for the
// other's device on every path, and both work out the same paths. The *near* ones join the devices
// that carry the connection's messages, and so cost no further handle. The *wide* ones use every
// device, and are added once both ends have made their handles.
class ReadPeer {
 public:
  using Paths = std::vector<std::unique_ptr<ReadPath>>;

  // Both block. Connect fails with kInvalidArgument, and the reason, if the two cannot read.
  static Result<std::shared_ptr<ReadPeer>> Connect(std::shared_ptr<ReadRails> ours,
                                                   std::span<const RailAddress> theirs,
                                                   std::span<const RailPair> near);
  static Paths MakeWidePaths(const RdmaFabric& fabric, std::span<const RailAddress> theirs);

  // The rest belongs to the shard.
  const std::shared_ptr<RdmaFabric>& fabric() const { return ours->fabric(); }
  // Our rails on the near paths.
  RailMask near_rails() const { return near_rails_; }
  void AddWidePaths(Paths wide);
  // Takes the peer's new queue pairs after it rebuilt one. False if its devices have changed.
  bool Update(std::span<const RailAddress> theirs);
  // Call it when a path has gone down or come up.
  void Review();

  // A path that can take a piece of `segment` now, each in turn. If there is none, this brings
  // `next_chance` forward to when a rest ends.
  ReadPath* NextPath(const ReadSegment& segment, const RdmaReaderOptions& options, Instant now,
                     Instant& next_chance);
  // Whether a path may yet carry it. Each gets one chance to fail during a read.
  bool HasHope(const Read& read, const ReadSegment& segment, Instant now) const;

  std::shared_ptr<ReadRails> ours;  // It is first, so that it outlives the address handles.
  std::vector<RailAddress> rails;
  Paths paths;
  uint32_t max_read_size = UINT32_MAX;
  uint64_t path_failures = 0;
  bool failed = false;

  ReadList uncut;
  ReadPieceList to_repeat;
  ListLinks<ReadPeer> links;

 private:
  // Our rail of the path, if it has keys at both ends and we may use that device now.
  const ReadRail* RailFor(const ReadPath& path, const ReadSegment& segment, Instant now) const;
  bool HasRoom(const ReadPath& path, const ReadRail& rail, const RdmaReaderOptions& options) const;

  RailMask near_rails_ = 0;
  std::vector<ReadPath*> in_turn_;  // Those that are not spare, and the spares that stand in.
  size_t next_ = 0;
  uint32_t paths_per_rail_ = 1;
};

}  // namespace weft
