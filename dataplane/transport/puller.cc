#include "dataplane/transport/puller.h"

#include <algorithm>

namespace weft {
namespace {

constexpr uint64_t kMinWindow = 32 * kKiB;
constexpr uint64_t kMaxWindow = 4 * wire::kMaxGrantSize;
// A pull is granted this much before the next has its turn: long ones do not hold up short ones,
// and a pipeline of medium ones completes in order.
constexpr uint64_t kTurnSize = 1 * kMiB;

// Bounds the memory that a source can tie up by sending scraps.
size_t MaxHoles(const Range& grant) { return 8 + grant.size() / wire::kMinDatagramSize; }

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
  for (size_t slot = 0; pull.open_grants > 0; ++slot) {
    OpenGrant& grant = slots_[slot];
    if (grant.pull != &pull) continue;
    // This only saves bandwidth, so it can be left out.
    if (stream_.has_control_room()) stream_.Append(wire::RecordKind::kRevoke, AsBytes(grant.id));
    Release(grant);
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
  if (pull.turn == waiting_.end() && pull.granted != pull.source.length) {
    pull.turn = waiting_.insert(waiting_.end(), &pull);
  }
}

void Puller::IssueGrants() {
  if (waiting_.empty()) return;
  const uint64_t window =
      std::clamp<uint64_t>(resources_.share_of_capacity(), kMinWindow, kMaxWindow);
  while (!waiting_.empty() && stream_.has_control_room()) {
    Pull& pull = *waiting_.front();
    const uint64_t rest = pull.source.length - pull.granted;
    uint64_t size = std::min(rest, window / 4);
    if (bytes_granted_ + size > window) return;
    if (free_slots_.empty() && slots_.size() == wire::kGrantSlots) return;
    if (rest != 0) size = handler_.AllowPull(pull.id, size, rest);
    const bool held = rest != 0 && size == 0;
    if (!held) IssueGrant(pull, size);

    bytes_this_turn_ += size;
    if (held || pull.granted == pull.source.length) {
      waiting_.pop_front();
      pull.turn = waiting_.end();
      bytes_this_turn_ = 0;
    } else if (bytes_this_turn_ >= kTurnSize) {
      waiting_.splice(waiting_.end(), waiting_, pull.turn);
      bytes_this_turn_ = 0;
    }
  }
}

void Puller::IssueGrant(Pull& pull, uint64_t size) {
  if (free_slots_.empty()) {
    free_slots_.push_back(slots_.size());
    slots_.emplace_back();
  }
  const size_t slot = free_slots_.back();
  free_slots_.pop_back();

  OpenGrant& grant = slots_[slot];
  grant.id = next_serial_++ * wire::kGrantSlots + slot;
  grant.pull = &pull;
  grant.range = {pull.granted, pull.granted + size};
  grant.received.Clear();
  stream_.Append(wire::RecordKind::kGrant,
                 AsBytes(wire::Grant{grant.id, pull.source, pull.granted, size}));
  pull.granted += size;
  ++pull.open_grants;
  bytes_granted_ += size;
}

bool Puller::OnData(uint64_t grant_id, const PullData& data) {
  OpenGrant* grant = Find(grant_id);
  if (grant == nullptr) return grant_id / wire::kGrantSlots < next_serial_;
  if (data.offset < grant->range.begin || !RangeFits(data.offset, data.size, grant->range.end)) {
    return false;
  }
  const Range range{data.offset, data.offset + data.size};
  if (!grant->received.HasRoom(range, MaxHoles(grant->range))) return false;

  const ErrorCode error = handler_.OnPullData(grant->pull->id, data);
  if (grant->pull == nullptr) return true;  // The handler cancelled it.
  if (error != ErrorCode::kOk) {
    Finish(grant->pull->id, error);
    return true;
  }
  grant->received.Add(range);
  if (grant->received.front() == grant->range) Complete(*grant);
  return true;
}

bool Puller::OnVerdict(const wire::Verdict& verdict) {
  OpenGrant* grant = Find(verdict.grant);
  if (grant == nullptr) return true;
  if (verdict.error != 0) {
    // A newer peer may know more codes.
    const bool known = verdict.error < kErrorCodeCount;
    Finish(grant->pull->id, known ? static_cast<ErrorCode>(verdict.error) : ErrorCode::kInternal);
    return true;
  }
  if (grant->range.size() != 0) return false;
  Complete(*grant);
  return true;
}

Puller::OpenGrant* Puller::Find(uint64_t grant_id) {
  const size_t slot = grant_id % wire::kGrantSlots;
  if (slot >= slots_.size()) return nullptr;
  OpenGrant& grant = slots_[slot];
  return grant.pull != nullptr && grant.id == grant_id ? &grant : nullptr;
}

void Puller::Release(OpenGrant& grant) {
  --grant.pull->open_grants;
  grant.pull = nullptr;
  bytes_granted_ -= grant.range.size();
  free_slots_.push_back(grant.id % wire::kGrantSlots);
}

void Puller::Complete(OpenGrant& grant) {
  const Pull& pull = *grant.pull;
  Release(grant);
  if (pull.open_grants == 0 && pull.granted == pull.source.length) Finish(pull.id, ErrorCode::kOk);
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
