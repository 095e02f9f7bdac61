#include "dataplane/gateway/shard/shard.h"

#include <poll.h>
#include <pthread.h>
#include <sys/prctl.h>

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/idler.h"
#include "dataplane/base/text.h"

namespace weft::gateway {
namespace {

// Of one up ring in one pass: a thousand small records, or about one full burst of large ones.
constexpr size_t kUpRingBytesPerPass = 64 * kKiB;
// How long a parked endpoint's doorbell may wait while the poller is awake.
constexpr Duration kDoorbellInterval = std::chrono::microseconds(50);
// Longer than a scheduler's time slice, so that a busy program is not parked for lack of a core.
constexpr Duration kParkingInterval = std::chrono::milliseconds(10);
constexpr unsigned long kTimerSlackNanoseconds = 5000;

}  // namespace

Shard::Shard(UdpLink& link, const IpPort& own_address, UniqueFd epoll, CallQueue& calls,
             Events& events, JobGroup& jobs)
    : calls_(calls),
      events_(events),
      uplinks_(std::move(epoll), shares_),
      regions_(events, shares_),
      targets_(uplinks_, regions_),
      peers_(link, own_address, *this, events),
      deliveries_(uplinks_, peers_, shares_, events, now_),
      waiting_senders_(uplinks_, peers_, now_),
      relay_(uplinks_, peers_, deliveries_, waiting_senders_),
      pins_(jobs, calls, events),
      lender_(copier_, pins_),
      reader_(peers_, pins_, events, copier_),
      pull_pacer_(shares_.pulled(), link.receive_capacity(),
                  [this](JobId id, PeerGateway& peer) {
                    reader_.Has(id) ? reader_.Resume(id) : peer.ResumePull(id);
                  }),
      source_pacer_(shares_.sent()),
      copier_(uplinks_, regions_, targets_, peers_, lender_, reader_, pull_pacer_, shares_.local()),
      atomics_(uplinks_, regions_, targets_, own_address) {}

void Shard::Run(Duration spin_time) {
  pthread_setname_np(pthread_self(), "weft-poller");
  prctl(PR_SET_TIMERSLACK, kTimerSlackNanoseconds);
  Idler idler(spin_time);
  now_ = Now();
  while (!exiting_) {
    if (calls_.has_calls()) {
      calls_.RunCalls();
      Tick(busy_time_);
    }
    if ((connected() ? Poll() : PollReads()) > 0) {
      idler.OnWork();
      Tick(busy_time_);
      if (idler.YieldIfDue(now_)) Tick(spin_time_);
    } else if (!drowsy_ && idler.OnIdle()) {
      Tick(spin_time_);
    } else if (!exiting_) {
      Sleep();
      idler.OnWork();
    }
  }
}

size_t Shard::Poll() {
  size_t work = peers_.Receive(now_);
  if (phase_ == Phase::kServing) work += PollUplinks();
  deliveries_.Poll();
  work += waiting_senders_.Poll();
  work += shares_.sent().Poll(now_) + shares_.pulled().Poll(now_);
  work += PollReads();
  work += peers_.Poll(now_);
  work += pull_pacer_.Poll() + shares_.local().Poll(now_);
  work += copier_.Poll(now_);
  if (phase_ == Phase::kFlushing) FinishStopping();
  for (Uplink* uplink : uplinks_.hot()) uplink->RingLibrary();
  return work;
}

size_t Shard::PollReads() {
  pins_.Poll(now_);
  lender_.Poll(now_);
  return reader_.Poll(now_);
}

void Shard::Tick(Duration& account) {
  const Instant now = Now();
  account += now - std::exchange(now_, now);
}

void Shard::Sleep() {
  const bool serving = phase_ == Phase::kServing;
  Instant deadline =
      std::min({pins_.NextDeadline(), lender_.NextDeadline(), reader_.NextDeadline()});
  if (connected()) {
    deadline =
        std::min({deadline, peers_.NextDeadline(), copier_.NextDeadline(), shares_.NextDeadline(),
                  pull_pacer_.NextDeadline(), deliveries_.NextDeadline(),
                  waiting_senders_.NextDeadline(), flush_deadline_});
  }
  // The links stay out of the epoll set, where every arriving datagram would cost a callback.
  sources_ = {{.fd = calls_.wait_descriptor(), .events = POLLIN},
              {.fd = serving ? uplinks_.wait_descriptor() : -1, .events = POLLIN}};
  const bool ready = deadline > now_ && reader_.PrepareToSleep(sources_) &&
                     (!connected() || peers_.links().PrepareToSleep(sources_)) &&
                     (!serving || uplinks_.ParkAll());
  Tick(spin_time_);
  if (!ready || deadline <= now_) return;

  const auto span = std::lldiv((deadline - now_).count(), std::nano::den);
  const timespec timeout{.tv_sec = span.quot, .tv_nsec = span.rem};
  ppoll(sources_.data(), sources_.size(), deadline == kNever ? nullptr : &timeout, nullptr);
  Tick(sleep_time_);
  ++sleeps_;
  drowsy_ = true;
  if (sources_[0].revents != 0) calls_.ClearWakeups();
  next_doorbell_check_ = sources_[1].revents != 0 ? now_ : now_ + kDoorbellInterval;
  next_parking_ = now_ + kParkingInterval;
}

size_t Shard::PollUplinks() {
  if (now_ >= next_doorbell_check_) {
    next_doorbell_check_ = now_ + kDoorbellInterval;
    uplinks_.AnswerDoorbells();
  }
  size_t work = 0;
  // NOLINTNEXTLINE(modernize-loop-convert): the list may grow.
  for (size_t i = 0; i < uplinks_.hot().size(); ++i) {
    Uplink& uplink = *uplinks_.hot()[i];
    if (uplink.has_waiting_notices() && uplink.WriteWaitingNotices()) ++work;
    if (uplink.has_records() && !uplink.queue_entry.waiting() && !uplink.broken()) {
      ++work;
      if (shares_.sent().IsOpenTo(now_, *uplink.share())) [[likely]] {
        shares_.sent().Charge(now_, *uplink.share(), Drain(uplink, kUpRingBytesPerPass));
      } else {
        AwaitTurn(uplink);
      }
    }
    if (uplink.broken() && !uplink.retired) [[unlikely]] {
      Retire(uplink);
      events_.EndpointBroken(uplink.id(), uplink.broken_reason());
    }
  }
  if (work > 0) drowsy_ = false;
  if (now_ >= next_parking_) {
    next_parking_ = now_ + kParkingInterval;
    uplinks_.ParkQuiet();
  }
  return work;
}

uint64_t Shard::Drain(Uplink& uplink, size_t budget) {
  const uint64_t before = uplink.drained_bytes();
  uplink.Drain(budget, [&](const RingRecord& record) { Handle(uplink, record); });
  const uint64_t bytes = uplink.drained_bytes() - before;
  uplink.share()->Count(Direction::kSent, bytes);
  return bytes;
}

void Shard::AwaitTurn(Uplink& uplink) {
  if (!uplink.queue_entry.serve) {
    uplink.queue_entry.serve = [this, &uplink](Instant /*now*/, uint64_t most) {
      const uint64_t bytes = Drain(uplink, std::min<uint64_t>(most, kUpRingBytesPerPass));
      if (uplink.has_records() && !uplink.broken()) shares_.sent().Add(uplink.queue_entry);
      return bytes;
    };
  }
  shares_.sent().Add(uplink.queue_entry);
}

void Shard::Handle(Uplink& uplink, const RingRecord& record) {
  const auto kind = static_cast<UplinkKind>(record.kind);
  ConstBytes payload = record.payload;
  if (kind == UplinkKind::kData || kind == UplinkKind::kSignal) [[likely]] {
    if (ChannelHeader header; Take(payload, header) && payload.size() <= kMaxChannelPayload) {
      const auto type = kind == UplinkKind::kData ? MessageType::kData : MessageType::kSignal;
      return relay_.Forward(uplink, type, header, payload);
    }
  } else if (HandleCommand(uplink, kind, payload)) {
    return;
  }
  uplink.Break(Concat("it wrote a record of kind ", int{record.kind}, " with ",
                      record.payload.size(), " bytes, which the uplink's protocol does not have"));
}

bool Shard::HandleCommand(Uplink& uplink, UplinkKind kind, ConstBytes payload) {
  // Passes the payload's leading struct to `handle`, which then finds the rest in `payload`.
  const auto with = [&payload](auto head, auto handle) {
    if (!Take(payload, head)) return false;
    handle(head);
    return true;
  };
  switch (kind) {
    case UplinkKind::kOpenRoute:
      return with(RouteRequest(), [&](auto& route) { relay_.OpenRoute(uplink, route.gateway); });
    case UplinkKind::kFlush:
      return with(ChannelHeader(),
                  [&](auto& header) { relay_.Forward(uplink, MessageType::kFlush, header, {}); });
    case UplinkKind::kPull:
      return with(CopyCommand(), [&](auto& command) { copier_.Pull(uplink, command); });
    case UplinkKind::kPush:
      return with(CopyCommand(), [&](auto& command) { copier_.Push(uplink, command); });
    case UplinkKind::kWrite:
      return payload.size() <= sizeof(WriteCommand) + kMaxInlineWrite &&
             with(WriteCommand(), [&](auto& command) { copier_.Write(uplink, command, payload); });
    case UplinkKind::kAtomic:
      return payload.size() <= sizeof(AtomicCommand) + AtomicUnit::kMaxBody &&
             with(AtomicCommand(),
                  [&](auto& command) { atomics_.Submit(uplink, command, payload); });
    case UplinkKind::kCancel:
      return with(CommandId(), [&](CommandId id) { copier_.Cancel(now_, uplink, id); });
    case UplinkKind::kFence:
      return with(CommandId(), [&](CommandId id) { copier_.Fence(uplink, id); });
    default:
      return false;
  }
}

void Shard::Retire(Uplink& uplink) {
  if (std::exchange(uplink.retired, true)) return;
  copier_.Retire(uplink);
  // What a gateway that has stopped could deliver, it has saved for the next.
  if (phase_ != Phase::kStopped) deliveries_.Inherit(uplink);
  relay_.Retire(uplink);
}

Status Shard::AddEndpoint(std::unique_ptr<Uplink>& uplink) {
  const Uplink& added = *uplink;
  const bool resumes = uplinks_.IsReserved(added.fabric(), added.id());
  if (!resumes) WEFT_RETURN_IF_ERROR(deliveries_.CheckRoomForEndpoint(added.fabric()));
  WEFT_RETURN_IF_ERROR(uplinks_.Add(uplink));
  if (resumes) deliveries_.OnResumed(added);
  return {};
}

std::unique_ptr<Uplink> Shard::RemoveEndpoint(EndpointId id, const Pending& pending) {
  if (const FabricId fabric = uplinks_.EndReservation(id)) {
    deliveries_.OnNeverResumed(id);
    relay_.AnnounceGone(fabric, id);
    atomics_.ForgetLocal(fabric, id);
  }
  Uplink* uplink = uplinks_.FindAny(id);
  if (uplink == nullptr) return nullptr;
  // Out of turn, but charged, so that closing endpoints is no way around a cap.
  if (connected() && uplink->has_records())
    shares_.sent().Charge(now_, *uplink->share(), Drain(*uplink, UplinkLayout::kUpRingBytes));
  Retire(*uplink);
  reader_.AwaitCancelled(id, pending);
  lender_.RecallAll(id, pending);
  pins_.RevokeWhere([&](const Pins::Pin& pin) { return uplink->staging().Uses(*pin.mapping); },
                    pending);
  return uplinks_.Remove(*uplink);
}

std::shared_ptr<RegionEntry> Shard::RemoveRegion(RegionKey write_key, const Pending& pending) {
  std::shared_ptr<RegionEntry> region = regions_.Remove(write_key);
  if (region == nullptr || region->config.mapping == nullptr) return region;
  const Mapping* mapping = region->config.mapping.get();
  reader_.Withdraw(*mapping, pending);
  pins_.RevokeWhere([&](const Pins::Pin& pin) { return pin.mapping.get() == mapping; }, pending);
  return region;
}

void Shard::SetRegionReadable(RegionKey write_key, bool readable, const Pending& pending) {
  const RegionEntry* region = regions_.SetReadable(write_key, readable);
  if (region == nullptr || readable) return;
  pins_.RevokeWhere(
      [&](const Pins::Pin& pin) { return pin.for_peers && pin.mapping == region->config.mapping; },
      pending);
}

void Shard::RemoveFabric(FabricId fabric, const Pending& pending) {
  peers_.RemoveFabric(Now(), fabric);
  copier_.ForgetCounts(fabric);
  targets_.ForgetCounts(fabric);
  atomics_.sessions().ForgetFabric(fabric);
  pins_.RevokeWhere([&](const Pins::Pin& pin) { return pin.fabric_id == fabric; }, pending);
}

void Shard::SetShare(const ShareConfig& share) {
  const bool paced = shares_.LimitsAnyOf(share.fabric);
  shares_.Set(share);
  AnnouncePacing(share.fabric, paced);
}

void Shard::RemoveShare(FabricId fabric, const std::string& domain) {
  const bool paced = shares_.LimitsAnyOf(fabric);
  shares_.Remove(fabric, domain);
  AnnouncePacing(fabric, paced);
}

void Shard::AnnouncePacing(FabricId fabric, bool paced) {
  if (shares_.LimitsAnyOf(fabric) == paced) return;
  for (const auto& [serial, peer] : peers_.all()) {
    if (peer->fabric().id == fabric) SourcePacer::Announce(*peer, !paced);
  }
}

void Shard::ReleaseDevices(const Pending& pending) {
  reader_.Close();
  pins_.RevokeWhere([](const Pins::Pin& /*pin*/) { return true; }, pending);
}

void Shard::Serve() {
  if (phase_ == Phase::kStarting) phase_ = Phase::kServing;
}

void Shard::Stop(Instant deadline, std::function<void()> stopped) {
  if (!connected()) {
    phase_ = Phase::kStopped;
    return stopped();
  }
  for (const auto& [id, uplink] : uplinks_.all()) {
    uplink->queue_entry.Withdraw();
    Drain(*uplink, UplinkLayout::kUpRingBytes);
  }
  phase_ = Phase::kFlushing;
  flush_deadline_ = deadline;
  on_stopped_ = std::move(stopped);
}

void Shard::FinishStopping() {
  const auto flushed = [](const auto& entry) { return entry.second->flushed(); };
  const bool busy = deliveries_.busy() || !std::ranges::all_of(peers_.all(), flushed);
  if (busy && now_ < flush_deadline_) return;
  phase_ = Phase::kStopped;
  copier_.FailAll({ErrorCode::kGatewayUnavailable, "this gateway is stopping"});
  peers_.SayRestarting(now_);
  std::exchange(on_stopped_, nullptr)();
}

void Shard::FillLoad(NodeStats& stats) const {
  stats.busy_time = busy_time_;
  stats.spin_time = spin_time_;
  stats.sleep_time = sleep_time_;
  stats.sleeps = sleeps_;
  stats.read_pollers = reader_.poller_loads();
  stats.registered_bytes = pins_.registered_bytes();
  stats.registration_failures = pins_.failures();
  stats.pulls_by_sends = reader_.pulls_by_sends();
  stats.refusals = targets_.refusal_stats();
  stats.atomic_sessions = atomics_.sessions().size();
}

}  // namespace weft::gateway
