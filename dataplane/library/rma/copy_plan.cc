#include "dataplane/library/rma/copy_plan.h"

#include <algorithm>
#include <map>
#include <utility>

#include "dataplane/base/check.h"

namespace weft {

bool CopyPlan::Make(const OpRma& target, const Payload& payload, bool in_place) {
  whole_.Clear();
  Recycle(keys_);
  Recycle(locals_);
  if (!payload.scattered()) {
    ListSegment({.bytes = {payload.data, payload.size},
                 .region = payload.region.get(),
                 .generation = payload.generation},
                in_place);
  }
  for (const Segment& segment : payload.segments()) ListSegment(segment, in_place);
  return ListTarget(target);
}

bool CopyPlan::ListTarget(const OpRma& target) {
  RangeList& list = whole_.remote;
  if (target.stride) {
    keys_.push_back({target.ranges[0].size, target.ranges[0].key});
    return list.Add(*target.stride);
  }
  // Any two ranges of one size make a stride.
  list.Reserve(target.ranges.size() / 2 + 1);
  for (const RemoteRange& range : target.ranges) {
    if (range.size == 0) continue;
    if (!list.Add(range.address, range.size)) return false;
    if (keys_.empty() || keys_.back().key != range.key) keys_.push_back({.key = range.key});
    keys_.back().end = list.size();
  }
  return true;
}

void CopyPlan::ListSegment(const Segment& segment, bool in_place) {
  if (segment.bytes.empty()) return;
  const RegionHandle* region = in_place ? segment.region : nullptr;
  WEFT_CHECK(region != nullptr
                 ? whole_.local.Add({region->OffsetOf(segment.bytes.data()), segment.bytes.size(),
                                     segment.step, segment.count})
                 : whole_.local.Add(segment.start, segment.end() - segment.start));
  if (locals_.empty() || locals_.back().region != region) {
    locals_.push_back({.region = region, .generation = segment.generation});
  }
  locals_.back().end = segment.end();
}

uint32_t CopyPlan::Start(const CopyRequest& common, GatewayCopies& copies) {
  if (keys_.size() != 1 || locals_.size() != 1) return StartSeveral(common, copies);
  CopyRequest request = common;
  request.remote_key = keys_[0].key;
  StartOne(request, locals_[0], whole_, copies);
  return 1;
}

uint32_t CopyPlan::StartSeveral(const CopyRequest& common, GatewayCopies& copies) const {
  struct Part {
    uint64_t key = 0;
    const LocalRun* local = nullptr;
    CopyRanges ranges;
  };
  // The parts keep the order of their first bytes, which does not depend on addresses.
  std::vector<Part> parts;
  std::map<std::pair<uint64_t, const RegionHandle*>, size_t> indices;
  auto key = keys_.begin();
  auto local = locals_.begin();
  for (uint64_t position = 0; position != whole_.remote.size();) {
    const auto [index, added] = indices.try_emplace({key->key, local->region}, parts.size());
    if (added) parts.push_back({key->key, &*local, {}});
    CopyRanges& ranges = parts[index->second].ranges;
    const uint64_t end = std::min(key->end, local->end);
    ranges.local.AddPart(whole_.local, position, end - position);
    ranges.remote.AddPart(whole_.remote, position, end - position);
    position = end;
    if (key->end == end) ++key;
    if (local->end == end) ++local;
  }
  CopyRequest request = common;
  for (Part& part : parts) {
    request.remote_key = part.key;
    StartOne(request, *part.local, part.ranges, copies);
    request.continues = true;
  }
  return parts.size();
}

void CopyPlan::StartOne(CopyRequest request, const LocalRun& local, CopyRanges& ranges,
                        GatewayCopies& copies) {
  request.length = ranges.remote.size();
  request.region = local.region;
  request.region_offset = request.push ? RegionOffset::In(local.generation, 0) : 0;
  copies.Start(request, &ranges);
}

}  // namespace weft
