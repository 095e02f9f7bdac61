#include "dataplane/gateway/bulk/held_leases.h"

#include <optional>
#include <utility>

namespace weft::gateway {
namespace {

// A lease that is always being read is still reported this often, which keeps its pin.
constexpr uint64_t kBytesPerReport = 8 * kMiB;
// A term is cut short by one part in this many. NTP slews a clock by up to one part in twelve.
constexpr int64_t kClockDrift = 6;

// The source measured the term after we had asked, so counting from then errs on the safe side.
Instant ExpiryOf(const LeaseMessage& message, Instant asked_at) {
  const Duration term(message.term);
  if (term == Duration::max()) return kNever;
  return term <= Duration::zero() ? asked_at : After(asked_at, term - term / kClockDrift);
}

}  // namespace

HeldLeases::Handle HeldLeases::Find(Instant now, const PullSource& source, uint64_t at) {
  const auto [owner, key, pull] = source.name;
  if (!RangeFits(source.offset, source.checked_bytes(), UINT64_MAX)) return nullptr;
  const uint64_t offset = source.offset + at;
  for (auto next = open_.upper_bound({owner, key, offset}); next != open_.end();) {
    Handle lease = (next++)->second;
    if (lease->terms.name[0] != owner || lease->terms.name[1] != key) break;
    if (now >= lease->expiry) {
      Close(*lease);
    } else if (lease->begin() <= offset &&
               source.offset + source.checked_bytes() <= lease->terms.source_end) {
      return lease;
    }
  }
  return nullptr;
}

bool HeldLeases::MakeRoom() {
  if (HasRoom()) return true;
  Handle oldest;
  for (const auto& [place, lease] : open_) {
    if (lease->reads != 0 || lease->terms.request == 0) continue;
    if (oldest == nullptr || lease->last_use < oldest->last_use) oldest = lease;
  }
  if (oldest != nullptr) Close(*oldest);
  return oldest != nullptr;
}

void HeldLeases::Ask(const PullSource& source, uint64_t at) {
  ++unanswered_;
  peer_.SendSurely(AsBytes(LeaseWantedMessage{.source = source, .at = at}));
}

HeldLeases::Handle HeldLeases::OnLease(const LeaseMessage& message, ConstBytes body,
                                       Instant asked_at) {
  const bool is_ahead = message.request == 0;
  if (!is_ahead && unanswered_ == 0) return nullptr;
  if (!is_ahead) --unanswered_;
  if (message.error != ErrorCode::kOk) return nullptr;
  const std::optional<ReadableRange> range = ReadableRange::Decode(body);
  if (!range.has_value() || range->length == 0 || by_number_.contains(message.name[2]) ||
      !RangeFits(message.offset, range->length, message.source_end)) {
    return nullptr;
  }
  // The source no longer counts the leases that it has revoked, though our reads may hold them.
  if (is_ahead && ahead_ >= kMaxLeasesAhead) {
    peer_.SendSurely(AsBytes(LeaseUsedMessage{.returned = 1, .name = message.name}));
    return nullptr;
  }
  auto lease = std::make_shared<HeldLease>(HeldLease{.terms = message,
                                                     .range = *range,
                                                     .expiry = ExpiryOf(message, asked_at),
                                                     .last_use = ++uses_});
  // Several pulls may have asked for the same at once.
  if (const auto twin = open_.find(PlaceOf(*lease)); twin != open_.end()) {
    Close(*Handle(twin->second));
  }
  ahead_ += is_ahead ? 1 : 0;
  by_number_[message.name[2]] = open_[PlaceOf(*lease)] = lease;
  return lease;
}

void HeldLeases::OnRecall(const LeaseRecallMessage& message) {
  if (const auto found = by_number_.find(message.lease); found != by_number_.end()) {
    Close(*Handle(found->second));
  }
}

void HeldLeases::BeginRead(HeldLease& lease) {
  ++lease.reads;
  lease.last_use = ++uses_;
}

void HeldLeases::EndRead(HeldLease& lease, uint64_t bytes) {
  lease.unreported_bytes += bytes;
  const bool falls_idle = --lease.reads == 0 && (lease.closed || lease.terms.standing != 0);
  if (falls_idle || lease.unreported_bytes >= kBytesPerReport) Report(lease);
}

void HeldLeases::Close(HeldLease& lease) {
  if (std::exchange(lease.closed, true)) return;
  open_.erase(PlaceOf(lease));
  if (lease.reads == 0) Report(lease);
}

void HeldLeases::CloseSpent(const PullSource& source) {
  const auto [owner, key, pull] = source.name;
  const Place last(owner, key, source.offset + source.length);
  for (auto next = open_.upper_bound({owner, key, source.offset});
       next != open_.end() && next->first <= last;) {
    const Handle lease = (next++)->second;
    if (lease->terms.standing == 0) Close(*lease);
  }
}

void HeldLeases::Report(HeldLease& lease) {
  const bool returned = lease.closed && lease.reads == 0;
  peer_.SendSurely(AsBytes(LeaseUsedMessage{.returned = static_cast<uint8_t>(returned),
                                            .name = lease.terms.name,
                                            .bytes = std::exchange(lease.unreported_bytes, 0)}));
  if (!returned) return;
  ahead_ -= lease.terms.request == 0 ? 1 : 0;
  by_number_.erase(uint64_t{lease.terms.name[2]});
}

}  // namespace weft::gateway
