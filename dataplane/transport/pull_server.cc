#include "dataplane/transport/pull_server.h"

#include <algorithm>

namespace weft {

bool PullServer::OnSlice(const wire::Slice& slice) {
  if (slice.size > wire::kMaxSliceSize) return false;
  if (!RangeFits(slice.offset, slice.size, slice.source.length)) return false;
  // Packets of an earlier slice may be in flight, and must not be taken for this one's.
  if (slice.id <= last_slice_id_) return false;
  last_slice_id_ = slice.id;

  const size_t index = slice.id % wire::kSliceSlots;
  if (index >= slots_.size()) slots_.resize(index + 1);
  Slot& slot = slots_[index];

  Leave(slot, State::kServing);
  slot.slice = slice;
  slot.unsent = {slice.offset, slice.offset + slice.size};
  slot.lost.Clear();
  slot.unacknowledged = slice.size;
  slot.is_ready = true;
  ready_.push_back(index);
  return true;
}

void PullServer::OnCancel(uint64_t slice_id) {
  if (Slot* slot = FindServing(slice_id)) Leave(*slot, State::kFree);
}

std::optional<PullServer::Sendable> PullServer::Next() {
  while (!ready_.empty()) {
    Slot& slot = slots_[ready_.front()];
    if (slot.slice.size == 0) {
      Judge(slot, handler_.ReadSource(slot.slice.source, {}));
      continue;
    }
    const Range range = slot.lost.empty() ? slot.unsent : slot.lost.front();
    return Sendable{slot.slice.id, range, !slot.lost.empty()};
  }
  return std::nullopt;
}

bool PullServer::Read(const PullRoom& room) {
  Slot& slot = slots_[ready_.front()];
  if (const ErrorCode error = handler_.ReadSource(slot.slice.source, room);
      error != ErrorCode::kOk) {
    Judge(slot, error);
    return false;
  }
  const uint64_t end = room.offset + room.size;
  if (slot.lost.empty()) {
    handler_.OnSourceRead(slot.slice.source, end - slot.unsent.begin);
    slot.unsent.begin = end;
  } else {
    slot.lost.RemoveBelow(end);
  }
  if (slot.lost.empty() && slot.unsent.size() == 0) Leave(slot, State::kServing);
  return true;
}

void PullServer::OnAcknowledged(uint64_t slice_id, Range range) {
  Slot* slot = FindServing(slice_id);
  if (slot == nullptr) return;
  slot->unacknowledged -= range.size();
  if (slot->unacknowledged == 0) Leave(*slot, State::kFree);
}

void PullServer::OnLost(uint64_t slice_id, Range range) {
  Slot* slot = FindServing(slice_id);
  if (slot == nullptr) return;
  slot->lost.Add(range);
  // Repairs go first: the peer asks for no more in place of a slice that has a hole.
  if (!slot->is_ready) ready_.insert(ready_.begin(), slice_id % wire::kSliceSlots);
  slot->is_ready = true;
}

bool PullServer::QueueVerdicts() {
  const size_t owed = verdicts_owed_;
  for (size_t i = 0; verdicts_owed_ > 0 && stream_.has_control_room(); ++i) {
    Slot& slot = slots_[i];
    if (slot.state != State::kJudged) continue;
    stream_.Append(wire::RecordKind::kVerdict,
                   AsBytes(wire::Verdict{slot.slice.id, static_cast<uint64_t>(slot.verdict)}));
    Leave(slot, State::kFree);
  }
  return verdicts_owed_ != owed;
}

PullServer::Slot* PullServer::FindServing(uint64_t slice_id) {
  const size_t index = slice_id % wire::kSliceSlots;
  if (index >= slots_.size()) return nullptr;
  Slot& slot = slots_[index];
  return slot.state == State::kServing && slot.slice.id == slice_id ? &slot : nullptr;
}

// Takes the slot out of whichever queue it is in.
void PullServer::Leave(Slot& slot, State next) {
  if (slot.is_ready) ready_.erase(std::find(ready_.begin(), ready_.end(), &slot - slots_.data()));
  if (slot.state == State::kJudged) --verdicts_owed_;
  slot.is_ready = false;
  slot.state = next;
}

void PullServer::Judge(Slot& slot, ErrorCode verdict) {
  Leave(slot, State::kJudged);
  slot.verdict = verdict;
  ++verdicts_owed_;
}

void PullServer::Trim() {
  const auto is_free = [](const Slot& slot) { return slot.state == State::kFree; };
  if (std::all_of(slots_.begin(), slots_.end(), is_free)) slots_ = decltype(slots_)();
}

}  // namespace weft
