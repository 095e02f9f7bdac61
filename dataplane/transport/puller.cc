#include "dataplane/transport/puller.h"

#include <algorithm>
#include <chrono>

namespace weft {
namespace {

// The window bounds the bytes that are asked for and have not come. Connections that pull at the
// same time divide the link's receive buffer among them, down to the least, which limits incast.
constexpr uint64_t kMinWindow = 32 * kKiB;
constexpr uint64_t kMaxWindow = 4 * wire::kMaxSliceSize;
// A long path holds bytes that take no room in that buffer. There the window is twice what it
// holds, which lets the rate double in each round trip.
constexpr uint64_t kMaxBytesInPath = 32 * kMiB;
// Over less than this, arrivals show how the poller runs, and not what the path carries.
constexpr Duration kShortestMeasurement = std::chrono::milliseconds(1);
// This much of a pull is asked for before the next has its turn: long ones do not hold up short
// ones, and a pipeline of medium ones completes in order.
constexpr uint64_t kTurnSize = 1 * kMiB;

// Bounds the memory that a source can tie up by sending scraps.
size_t MaxHoles(const Range& slice) { return 8 + slice.size() / wire::kMinDatagramSize; }

}  // namespace

Puller::~Puller() {
  if (!pulls_.empty()) resources_.RemovePuller();
}

bool Puller::Start(PullId id, const PullSource& source) {
  if (pulls_.size() >= kMaxPulls) return false;
  const auto [entry, added] = pulls_.try_emplace(id, Pull{.id = id, .source = source});
  if (!added) return false;
  entry->second.turn = waiting_.insert(waiting_.end(), &entry->second);
  if (pulls_.size() == 1) resources_.AddPuller();
  return true;
}

bool Puller::Remove(PullId id) {
  const auto entry = pulls_.find(id);
  if (entry == pulls_.end()) return false;
  Pull& pull = entry->second;
  for (size_t slot = 0; pull.open_slices > 0; ++slot) {
    OpenSlice& slice = slots_[slot];
    if (slice.pull != &pull) continue;
    // Telling the source only saves bandwidth, so it is left out when there is no room.
    if (stream_.has_control_room())
      stream_.Append(wire::RecordKind::kCancelSlice, AsBytes(slice.id));
    Release(slice);
  }
  if (pull.turn != waiting_.end()) waiting_.erase(pull.turn);
  pulls_.erase(entry);
  if (pulls_.empty()) resources_.RemovePuller();
  return true;
}

void Puller::Resume(PullId id) {
  const auto entry = pulls_.find(id);
  if (entry == pulls_.end()) return;
  Pull& pull = entry->second;
  if (pull.turn == waiting_.end() && pull.requested != pull.source.length) {
    pull.turn = waiting_.insert(waiting_.end(), &pull);
  }
}

void Puller::MeasurePath(Instant now, Duration round_trip) {
  const Duration elapsed = now - measured_at_;
  if (elapsed < std::max(round_trip, kShortestMeasurement)) return;
  const auto arrived = static_cast<uint64_t>(static_cast<double>(bytes_arrived_) *
                                             Seconds(round_trip) / Seconds(elapsed));
  // It falls slowly, as a short pause says nothing about the path.
  bytes_in_path_ = std::clamp(arrived, bytes_in_path_ - bytes_in_path_ / 8, kMaxBytesInPath);
  bytes_arrived_ = 0;
  measured_at_ = now;
}

void Puller::FillWindow(Instant now, Duration round_trip) {
  MeasurePath(now, round_trip);
  const uint64_t window =
      std::max(std::clamp<uint64_t>(resources_.share_of_capacity(), kMinWindow, kMaxWindow),
               2 * bytes_in_path_);
  while (!waiting_.empty() && stream_.has_control_room()) {
    Pull& pull = *waiting_.front();
    const uint64_t rest = pull.source.length - pull.requested;
    uint64_t size = std::min({rest, window / 4, wire::kMaxSliceSize});
    if (bytes_requested_ + size > window) return;
    if (free_slots_.empty() && slots_.size() == wire::kSliceSlots) return;
    if (rest != 0) size = handler_.AllowPull(pull.id, size, rest);
    const bool held = rest != 0 && size == 0;
    if (!held) RequestSlice(pull, size);

    bytes_this_turn_ += size;
    if (held || pull.requested == pull.source.length) {
      waiting_.pop_front();
      pull.turn = waiting_.end();
      bytes_this_turn_ = 0;
    } else if (bytes_this_turn_ >= kTurnSize) {
      waiting_.splice(waiting_.end(), waiting_, pull.turn);
      bytes_this_turn_ = 0;
    }
  }
}

void Puller::RequestSlice(Pull& pull, uint64_t size) {
  if (free_slots_.empty()) {
    free_slots_.push_back(slots_.size());
    slots_.emplace_back();
  }
  const size_t slot = free_slots_.back();
  free_slots_.pop_back();

  OpenSlice& slice = slots_[slot];
  slice.id = next_serial_++ * wire::kSliceSlots + slot;
  slice.pull = &pull;
  slice.range = {pull.requested, pull.requested + size};
  slice.received.Clear();
  stream_.Append(wire::RecordKind::kSlice,
                 AsBytes(wire::Slice{slice.id, pull.source, pull.requested, size}));
  pull.requested += size;
  ++pull.open_slices;
  bytes_requested_ += size;
}

bool Puller::OnData(uint64_t slice_id, const PullData& data) {
  OpenSlice* slice = Find(slice_id);
  if (slice == nullptr) return slice_id / wire::kSliceSlots < next_serial_;
  if (data.offset < slice->range.begin || !RangeFits(data.offset, data.size, slice->range.end)) {
    return false;
  }
  const Range range{data.offset, data.offset + data.size};
  if (!slice->received.HasRoom(range, MaxHoles(slice->range))) return false;

  const ErrorCode error = handler_.OnPullData(slice->pull->id, data);
  if (slice->pull == nullptr) return true;  // The handler cancelled it.
  if (error != ErrorCode::kOk) {
    Finish(slice->pull->id, error);
    return true;
  }
  bytes_arrived_ += data.size;
  slice->received.Add(range);
  if (slice->received.front() == slice->range) Complete(*slice);
  return true;
}

bool Puller::OnVerdict(const wire::Verdict& verdict) {
  OpenSlice* slice = Find(verdict.slice);
  if (slice == nullptr) return true;
  if (verdict.error != 0) {
    // A newer peer may know more codes.
    const bool known = verdict.error < kErrorCodeCount;
    Finish(slice->pull->id, known ? static_cast<ErrorCode>(verdict.error) : ErrorCode::kInternal);
    return true;
  }
  if (slice->range.size() != 0) return false;
  Complete(*slice);
  return true;
}

Puller::OpenSlice* Puller::Find(uint64_t slice_id) {
  const size_t slot = slice_id % wire::kSliceSlots;
  if (slot >= slots_.size()) return nullptr;
  OpenSlice& slice = slots_[slot];
  return slice.pull != nullptr && slice.id == slice_id ? &slice : nullptr;
}

void Puller::Release(OpenSlice& slice) {
  --slice.pull->open_slices;
  slice.pull = nullptr;
  bytes_requested_ -= slice.range.size();
  free_slots_.push_back(slice.id % wire::kSliceSlots);
}

void Puller::Complete(OpenSlice& slice) {
  const Pull& pull = *slice.pull;
  Release(slice);
  if (pull.open_slices == 0 && pull.requested == pull.source.length)
    Finish(pull.id, ErrorCode::kOk);
}

void Puller::Finish(PullId id, ErrorCode error) {
  Remove(id);
  handler_.OnPullDone(id, error);
}

void Puller::Trim() {
  if (!pulls_.empty()) return;
  pulls_ = decltype(pulls_)();
  slots_ = decltype(slots_)();
  free_slots_ = decltype(free_slots_)();
}

}  // namespace weft
