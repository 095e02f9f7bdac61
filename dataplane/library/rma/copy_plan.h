// Turns a read or a write that has a list or a stride on either side into copies for the gateway.
#pragma once

#include <cstdint>
#include <vector>

#include "dataplane/library/core/op.h"
#include "dataplane/library/mover/gateway_copies.h"

namespace weft {

// One copy takes all the bytes that share a remote key and a local region, wherever they lie in the
// operation. So most operations are one copy. The plan serves one operation after another.
class CopyPlan {
 public:
  // Local bytes that lie in regions are copied there if `in_place`. False if the target reaches
  // beyond any memory.
  [[nodiscard]] bool Make(const OpRma& target, const Payload& payload, bool in_place);
  bool has_one_key() const { return keys_.size() == 1; }
  // How far the target reaches, under any of its keys.
  uint64_t remote_end() const { return whole_.remote.end(); }
  // Starts the copies, which are like `common` but for their keys and local ends. Returns their
  // number.
  uint32_t Start(const CopyRequest& common, GatewayCopies& copies);

 private:
  // Each of these runs begins where the one before it ends, which is a position in the operation.
  struct KeyRun {
    uint64_t end = 0;
    uint64_t key = 0;
  };
  struct LocalRun {
    uint64_t end = 0;
    const RegionHandle* region = nullptr;  // Null for bytes that are staged.
    uint64_t generation = 0;
  };

  bool ListTarget(const OpRma& target);
  void ListSegment(const Segment& segment, bool in_place);
  uint32_t StartSeveral(const CopyRequest& common, GatewayCopies& copies) const;
  static void StartOne(CopyRequest request, const LocalRun& local, CopyRanges& ranges,
                       GatewayCopies& copies);

  CopyRanges whole_;  // A local offset counts in its run's region, or else in the payload.
  std::vector<KeyRun> keys_;
  std::vector<LocalRun> locals_;
};

}  // namespace weft
