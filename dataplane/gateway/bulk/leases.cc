#include "dataplane/gateway/bulk/leases.h"

#include <algorithm>
#include <atomic>
#include <optional>

namespace weft::gateway {
namespace {

// After this, a recalled lease loses its pin, and the other readers of that pin ask again.
constexpr Duration kRecallPatience = std::chrono::milliseconds(100);
// A lease that has lain unused for this long is asked back. One of a region may stay through the
// pauses of a job. Any other is in the way of whoever withdraws its loan or its grant.
constexpr Duration kIdleRegionLease = std::chrono::seconds(15);
constexpr Duration kIdleLease = std::chrono::seconds(1);
constexpr Duration kLeaseSweepInterval = std::chrono::milliseconds(250);
// These cover more than can be read in the round trip that it takes to ask for the rest.
constexpr size_t kMostAheadOfOneSource = 32;
constexpr uint64_t kMostBytesAhead = 64 * kMiB;
// A list may begin with any number of tiny ranges, which must not keep the poller for long.
constexpr size_t kMostRangesAhead = 16384;
// An envelope may never be matched. So one endpoint gets only so many leases ahead, and once half
// of a connection's are out, only enough for one more source.
constexpr size_t kMostAheadOfOneEndpoint = kMaxLeasesAhead / 8;

bool NamesLoan(uint64_t owner, uint64_t key) {
  return owner != kRegionSource && owner != kPushSource && !IsGrantKey(key);
}

void Refuse(PeerGateway& peer, const PullSource& source, ErrorCode error) {
  peer.SendSurely(AsBytes(LeaseMessage{.error = error, .request = source.name[2]}));
}

// Whoever holds a lease can read all of its pin. So a pin covers no more than the loan or the
// grant, and does not stay long, unless the peer has the region's own key or could get it.
Pins::Wanted PinForLease(const PullSource& named, const CheckedRange& source, uint64_t at) {
  const bool open_to_peer = named.name[0] == kRegionSource ||
                            (source.region != nullptr && source.region->config.peers_may_read);
  return {.object = *source.object,
          .bounds = open_to_peer || source.opened.empty() ? source.object->bytes() : source.opened,
          .at = source.data + at,
          .use = open_to_peer ? Pins::Use::kLastingSource : Pins::Use::kBriefSource};
}

// Describes the longest range within `bounds` that holds `at`, and that one key of each device
// opens. `first` is set to where it begins.
std::optional<ReadableRange> DescribeAround(const Pin& pin, ConstBytes bounds, const std::byte* at,
                                            const std::byte*& first) {
  const std::shared_ptr<const RdmaRegistration> registration = pin.registration();
  if (registration == nullptr) return std::nullopt;
  const ConstBytes pinned = pin.terms.memory;
  const std::byte* end = std::min(bounds.data() + bounds.size(), pinned.data() + pinned.size());
  for (first = std::max(bounds.data(), pinned.data()); first <= at && at < end;) {
    const auto range = registration->Describe(first - pinned.data(), end - first);
    if (!range.has_value() || at < first + range->length) return range;
    first += range->length;
  }
  return std::nullopt;
}

}  // namespace

void Leases::SendAhead(PeerGateway& peer, const PullSource& source, RangeList::Cursor ranges,
                       uint64_t bytes) {
  if (peer.reads() == nullptr || bytes < kLeastReadBytes) return;
  const CheckedRange found = sources_.Find(peer, source);
  if (!found.ok()) return;
  std::array<Range, kMostAheadOfOneSource> covered{};
  size_t count = 0;
  uint64_t left = std::min(bytes, kMostBytesAhead);
  for (size_t steps = 0; left != 0 && steps < kMostRangesAhead; ++steps) {
    const uint64_t at = ranges.Peek().offset;
    size_t part = 0;
    while (part < count && (at < covered[part].begin || at >= covered[part].end)) ++part;
    if (part == covered.size()) return;
    if (part == count) covered[count++] = IssueAhead(peer, source, found, at);
    if (covered[part].size() == 0) return;
    left -= ranges.Take(std::min(left, covered[part].end - at)).size;
  }
}

Range Leases::IssueAhead(PeerGateway& peer, const PullSource& source, const CheckedRange& bytes,
                         uint64_t at) {
  const Uplink* owner = sources_.OwnerOf(peer, source);
  const EndpointId endpoint = owner == nullptr ? 0 : owner->id();
  if (!HasRoomAhead(peer.route_id(), endpoint)) return {};
  const Instant now = Now();
  const Pins::Handle pin = pins_.Acquire(now, peer, PinForLease(source, bytes, at));
  if (pin == nullptr) return {};
  if (pin->state() != Pin::State::kReady) {
    const MutableBytes pinned = pin->terms.memory;
    return {static_cast<uint64_t>(std::max(pinned.data(), bytes.data) - bytes.data),
            static_cast<uint64_t>(pinned.data() + pinned.size() - bytes.data)};
  }
  return Issue(Add({.peer = &peer,
                    .source = source,
                    .at = at,
                    .endpoint = endpoint,
                    .pin = pin,
                    .busy_pin = source.name[0] == kPushSource ? pin : nullptr,
                    .last_used = now,
                    .ahead = true}));
}

bool Leases::HasRoomAhead(RouteId route, EndpointId endpoint) const {
  const auto account = accounts_.find(route);
  if (account == accounts_.end()) return true;
  const auto& [wanted, ahead, by_endpoint] = account->second;
  const auto held = by_endpoint.find(endpoint);
  const size_t bound =
      ahead < kMaxLeasesAhead / 2 ? kMostAheadOfOneEndpoint : kMostAheadOfOneSource;
  return ahead < kMaxLeasesAhead && (held == by_endpoint.end() || held->second < bound);
}

void Leases::OnLeaseWanted(PeerGateway& peer, const LeaseWantedMessage& message) {
  const PullSource& source = message.source;
  if (message.at >= source.length || source.is_listed != 0) {
    return Refuse(peer, source, ErrorCode::kProtocolError);
  }
  const CheckedRange range = sources_.Resolve(peer, source);
  if (!range.ok()) return Refuse(peer, source, range.error);
  // That word lies in the gateway's own memory, which no device may be given.
  if (range.is_generation()) return Refuse(peer, source, ErrorCode::kOutOfRange);
  const auto account = accounts_.find(peer.route_id());
  if (peer.reads() == nullptr ||
      (account != accounts_.end() && account->second.wanted >= kMaxLeases)) {
    return Refuse(peer, source, kUseSends);
  }
  const Instant now = Now();
  const Pins::Handle pin = pins_.Acquire(now, peer, PinForLease(source, range, message.at));
  if (pin == nullptr) return Refuse(peer, source, kUseSends);
  if (pin->state() == Pin::State::kRegistering) return Refuse(peer, source, kNotYetRegistered);

  const Uplink* owner = sources_.OwnerOf(peer, source);
  Issue(Add({.peer = &peer,
             .source = source,
             .at = message.at,
             .endpoint = owner == nullptr ? 0 : owner->id(),
             .pin = pin,
             .busy_pin = pin,
             .last_used = now,
             .standing = ShouldStand(source)}));
}

// Many grants are read once and then revoked, which a standing lease would delay by a round trip.
bool Leases::ShouldStand(const PullSource& source) {
  const auto [owner, key, pull] = source.name;
  if (owner == kRegionSource) return true;
  if (owner == kPushSource || !IsGrantKey(key)) return false;
  return std::exchange(recent_grants_[key % recent_grants_.size()], key) == key;
}

Leases::Entry Leases::Add(Lease lease) {
  const auto [owner, key, pull] = lease.source.name;
  lease.route = lease.peer->route_id();
  Account& account = accounts_[lease.route];
  ++(lease.ahead ? account.ahead : account.wanted);
  if (lease.ahead) ++account.ahead_by_endpoint[lease.endpoint];
  if (NamesLoan(owner, key)) {
    uplinks_.FindAny(owner)->layout().loan(key).leased.store(key);
    // Either the library sees that mark as it withdraws the loan, or Issue sees the withdrawal.
    std::atomic_thread_fence(std::memory_order_seq_cst);
  }
  return leases_.emplace(Key(owner, key, ++last_number_), std::move(lease)).first;
}

Range Leases::Issue(Entry entry) {
  Lease& lease = entry->second;
  const PullSource& named = lease.source;
  const CheckedRange source = sources_.Resolve(*lease.peer, named);
  const Pins::Handle pin = lease.pin.lock();
  ErrorCode error = source.error;

  ConstBytes bounds;
  const std::byte* first = nullptr;
  std::optional<ReadableRange> range;
  if (error == ErrorCode::kOk) {
    bounds = {source.data, named.length};
    if (lease.standing) bounds = source.opened.empty() ? source.object->bytes() : source.opened;
    range = DescribeAround(*pin, bounds, source.data + lease.at, first);
  }
  if (!range.has_value()) {
    // Another shard may just have revoked the pin, and asking again begins a new one.
    if (error == ErrorCode::kOk) {
      error = pin->state() == Pin::State::kRevoked ? kNotYetRegistered : kUseSends;
    }
    if (!lease.ahead) Refuse(*lease.peer, named, error);
    End(Key(entry->first));
    return {};
  }

  const auto offset_of = [&](const std::byte* byte) { return named.offset + (byte - source.data); };
  const LeaseMessage message{.standing = static_cast<uint8_t>(lease.standing),
                             .request = lease.ahead ? 0 : named.name[2],
                             .name = {named.name[0], named.name[1], std::get<2>(entry->first)},
                             .offset = offset_of(first),
                             .source_end = std::max(offset_of(bounds.data() + bounds.size()),
                                                    named.offset + named.checked_bytes()),
                             .term = source.lifetime.count()};
  std::array<std::byte, ReadableRange::kMaxEncodedSize> encoded;
  lease.peer->SendSurely(AsBytes(message), range->Encode(encoded));
  return {message.offset, message.offset + range->length};
}

bool Leases::IsValid(const Lease& lease) {
  return lease.peer != nullptr && sources_.Find(*lease.peer, lease.source).ok();
}

void Leases::OnLeaseUsed(PeerGateway& peer, const LeaseUsedMessage& message) {
  const Key key(message.name[0], message.name[1], message.name[2]);
  const auto found = leases_.find(key);
  if (found == leases_.end() || found->second.peer != &peer) return;
  Lease& lease = found->second;
  if (message.bytes != 0) {
    // Counting finds a region's domain by its key, which must not pass for a refusal.
    if (lease.endpoint != 0 || IsValid(lease))
      sources_.CountSent(peer, lease.source, message.bytes);
    lease.last_used = Now();
    if (const Pins::Handle pin = lease.pin.lock()) pin->Touch(lease.last_used);
  }
  if (lease.standing) lease.busy_pin = nullptr;
  if (message.returned != 0) End(key);
}

// The peer can no longer return its leases, and may still be reading, so their pins must go. A
// region's own may stay, as nothing but deregistering ever frees a region.
void Leases::OnRouteDown(const PeerGateway& peer) {
  std::vector<Key> orphans;
  for (auto& [key, lease] : leases_) {
    if (lease.peer != &peer) continue;
    lease.peer = nullptr;
    orphans.push_back(key);
  }
  for (const Key& key : orphans) std::get<0>(key) == kRegionSource ? End(key) : Revoke(key);
}

void Leases::RecallWithdrawn(EndpointId endpoint, const Pending& pending) {
  const auto end = leases_.lower_bound({endpoint + 1, 0, 0});
  for (auto entry = leases_.lower_bound({endpoint, 0, 0}); entry != end; ++entry) {
    if (!IsValid(entry->second)) Recall(entry, pending);
  }
}

void Leases::RecallAll(EndpointId endpoint, const Pending& pending) {
  for (auto entry = leases_.begin(); entry != leases_.end(); ++entry) {
    if (entry->second.endpoint == endpoint) Recall(entry, pending);
  }
}

void Leases::RecallPush(RequestId push, const Pending& pending) {
  const auto end = leases_.lower_bound({kPushSource, push + 1, 0});
  for (auto entry = leases_.lower_bound({kPushSource, push, 0}); entry != end; ++entry) {
    Recall(entry, pending);
  }
}

void Leases::AskBack(Entry entry) {
  Lease& lease = entry->second;
  if (std::exchange(lease.recalled, true) || lease.peer == nullptr) return;
  lease.peer->SendSurely(AsBytes(LeaseRecallMessage{.lease = std::get<2>(entry->first)}));
}

void Leases::Recall(Entry entry, const Pending& pending) {
  Lease& lease = entry->second;
  AskBack(entry);
  lease.until_ended.push_back(pending);
  if (std::exchange(lease.enforced, true)) return;
  deadlines_.emplace_back(Now() + kRecallPatience, entry->first);
}

Instant Leases::NextDeadline() const {
  const Instant deadline = deadlines_.empty() ? kNever : deadlines_.front().first;
  if (leases_.empty()) return deadline;
  return revocations_seen_ != pins_.revocations() ? Instant() : std::min(deadline, next_sweep_);
}

void Leases::Tend(Instant now) {
  while (!deadlines_.empty() && deadlines_.front().first <= now) {
    const Key key = deadlines_.front().second;
    deadlines_.pop_front();
    Revoke(key);
  }
  // The holders of a pin that is going are told, so that they do not find out by failed reads.
  if (const uint64_t count = pins_.revocations();
      std::exchange(revocations_seen_, count) != count) {
    RevokeWhere([](const Lease& lease) {
      const Pins::Handle pin = lease.pin.lock();
      return !lease.enforced && (pin == nullptr || pin->state() == Pin::State::kRevoked);
    });
  }
  if (now >= next_sweep_) Sweep(now);
}

// This also finds what nobody announces: a grant that has expired, and a file that was cut short.
void Leases::Sweep(Instant now) {
  next_sweep_ = now + kLeaseSweepInterval;
  for (auto entry = leases_.begin(); entry != leases_.end(); ++entry) {
    Lease& lease = entry->second;
    // The pull that asked for it may have ended by sends, and so never read.
    if (lease.standing && now >= lease.last_used + kLeaseSweepInterval) lease.busy_pin = nullptr;
    if (lease.enforced) continue;
    const Duration idle = lease.source.name[0] == kRegionSource ? kIdleRegionLease : kIdleLease;
    if (!IsValid(lease)) {
      Recall(entry, nullptr);
    } else if (now >= lease.last_used + idle) {
      AskBack(entry);
    }
  }
}

void Leases::RevokeWhere(const std::function<bool(const Lease&)>& matches) {
  std::vector<Key> keys;
  for (const auto& [key, lease] : leases_) {
    if (matches(lease)) keys.push_back(key);
  }
  for (const Key& key : keys) Revoke(key);
}

void Leases::Revoke(const Key& key) {
  const auto entry = leases_.find(key);
  if (entry == leases_.end()) return;
  AskBack(entry);
  entry->second.enforced = true;
  const Pending end = WhenReleased([this, key] { End(key); });
  if (const Pins::Handle pin = entry->second.pin.lock()) pins_.Revoke(pin, end);
}

void Leases::End(const Key& key) {
  // Whatever waits for the lease is released only on return, when all tables agree again.
  const auto ended = leases_.extract(key);
  if (ended.empty()) return;
  const Lease& lease = ended.mapped();
  Account& account = accounts_.at(lease.route);
  --(lease.ahead ? account.ahead : account.wanted);
  if (lease.ahead && --account.ahead_by_endpoint[lease.endpoint] == 0) {
    account.ahead_by_endpoint.erase(lease.endpoint);
  }
  if (account.ahead + account.wanted == 0) accounts_.erase(lease.route);

  auto [owner, loan, number] = key;
  if (!NamesLoan(owner, loan)) return;
  const bool was_last =
      leases_.lower_bound({owner, loan, 0}) == leases_.lower_bound({owner, loan + 1, 0});
  if (const Uplink* lender = was_last ? uplinks_.FindAny(owner) : nullptr) {
    lender->layout().loan(loan).leased.compare_exchange_strong(loan, 0);
  }
}

}  // namespace weft::gateway
