#include "dataplane/link/rdma/queue_pair_link.h"

#include <algorithm>

#include "dataplane/base/check.h"
#include "dataplane/base/system_error.h"
#include "dataplane/base/text.h"
#include "dataplane/link/rdma/background.h"

namespace weft {
namespace {

constexpr uint32_t kNoSlot = UINT32_MAX;
// A stalled peer can hold no more send buffers than this. On EFA they come to about 1 MiB, which
// covers a round trip at 100 Gb/s.
constexpr size_t kMaxSlotsPerRoute = 128;
// A peer that has no receive buffer free is paused, for twice as long each time that it still has
// none.
constexpr Duration kFirstPause = std::chrono::microseconds(50);
constexpr Duration kLongestPause = std::chrono::milliseconds(100);

}  // namespace

struct QueuePairLink::Route final : LinkRoute, std::enable_shared_from_this<Route> {
  LinkAddress address() const override {
    LinkAddress address;
    const void* const self = this;
    std::memcpy(address.opaque.data(), &self, sizeof self);
    return address;
  }

  std::shared_ptr<ProtectionDomain> domain;
  AddressHandle handle;
  Destination destination;
  Gid gid{};
  uint32_t max_datagram_size = 0;
  uint32_t generation = 0;
  bool failed = false;

  uint32_t slots = 0;
  std::shared_ptr<Route> self;  // It is set while slots are in use, as they need `handle`.

  // Slots that the peer was not ready for, oldest first.
  uint32_t first_held = kNoSlot;
  uint32_t last_held = kNoSlot;
  Duration pause{};  // Zero once a send has succeeded.
  Instant resume_at = kNever;
};

Result<std::shared_ptr<RdmaLink>> QueuePairLink::Open(std::shared_ptr<ProtectionDomain> domain,
                                                      const RdmaOptions& options) {
  std::unique_ptr<QueuePairLink> link(new QueuePairLink(std::move(domain)));
  WEFT_ASSIGN_OR_RETURN(link->wake_, WakeSet::Create());
  WEFT_ASSIGN_OR_RETURN(link->buffers_, LinkBuffers::Create(link->domain_, options));
  const LinkBuffers& buffers = *link->buffers_;
  const QueuePairShape shape{QueuePairShape::Use::kMessages, buffers.send_count(),
                             buffers.receive_count()};
  WEFT_ASSIGN_OR_RETURN(link->keeper_, QueuePairKeeper::Create(link->domain_, shape));

  link->group_size_ = std::max(buffers.receive_count() / std::max(options.receive_groups, 2U), 1U);
  link->slots_.resize(buffers.send_count());
  link->paused_.reserve(buffers.send_count());
  link->receive_requests_.resize(buffers.receive_count());
  link->receive_targets_.resize(buffers.receive_count());
  for (size_t i = 0; i < buffers.receive_count(); ++i) {
    const size_t buffer = buffers.send_count() + i;
    link->receive_targets_[i] = {reinterpret_cast<uintptr_t>(buffers.at(buffer)),
                                 buffers.buffer_size(), buffers.key()};
    link->receive_requests_[i] = {
        .wr_id = buffer, .sg_list = &link->receive_targets_[i], .num_sge = 1};
  }
  link->ResetBuffers();
  if (const int error = link->keeper_->get()->PostReceives(std::exchange(link->spent_, nullptr))) {
    return SystemError(Concat("cannot post receives on ", link->device().info().name), error);
  }
  return std::shared_ptr<RdmaLink>(ShareForBackgroundDeletion(std::move(link)));
}

QueuePairLink::~QueuePairLink() {
  keeper_.reset();
  ResetBuffers();
}

Result<std::shared_ptr<LinkRoute>> QueuePairLink::Connect(const RailAddress& peer) {
  auto route = std::make_shared<Route>();
  route->generation = generation_.load(std::memory_order_relaxed);
  route->domain = domain_;
  WEFT_ASSIGN_OR_RETURN(route->handle, domain_->AddressOf(peer));
  route->destination = {route->handle.get(), peer.queue_pair, peer.qkey};
  route->gid = peer.gid;
  route->max_datagram_size = std::min(peer.max_datagram_size, domain_->info().max_datagram_size);
  return std::shared_ptr<LinkRoute>(std::move(route));
}

QueuePairLink::Route* QueuePairLink::RouteOf(const LinkAddress& address) {
  void* route = nullptr;
  std::memcpy(&route, address.opaque.data(), sizeof route);
  return static_cast<Route*>(route);
}

size_t QueuePairLink::MaxDatagramSize(const LinkAddress& to) const {
  const Route* const route = RouteOf(to);
  return route != nullptr ? route->max_datagram_size : domain_->info().max_datagram_size;
}

size_t QueuePairLink::receive_capacity() const {
  return size_t{buffers_->receive_count() - group_size_} * domain_->info().max_datagram_size;
}

void QueuePairLink::Send(const LinkAddress& to, std::span<OutgoingBurst> bursts) {
  Route* const route = RouteOf(to);
  bool open = route != nullptr && !route->failed && route->pause == Duration::zero() &&
              route->generation == generation_.load(std::memory_order_relaxed) &&
              keeper_->get() != nullptr;
  for (OutgoingBurst& burst : bursts) {
    burst.outcome = open ? Accept(*route, burst) : SendOutcome::kBlocked;
    if (burst.outcome == SendOutcome::kSent) continue;
    open = burst.outcome != SendOutcome::kBlocked;
    (open ? counters_.send_errors : counters_.sends_blocked).Add();
  }
  Flush();
}

SendOutcome QueuePairLink::Accept(Route& route, const OutgoingBurst& burst) {
  // Neither EFA nor Soft-RoCE refuses an oversize send when it is posted.
  if (burst.datagram(0).size() > route.max_datagram_size) {
    return SendOutcome::kTooLarge;
  }
  if (burst.bytes.empty()) return SendOutcome::kSent;
  const size_t count = burst.datagrams();
  // A route leaves as many slots as it takes, so that several stalled peers still leave some.
  if (count > free_slots_.size() ||
      (route.slots != 0 &&
       route.slots + count > std::min(kMaxSlotsPerRoute, free_slots_.size() - count))) {
    return SendOutcome::kBlocked;
  }

  if (route.slots == 0) route.self = route.shared_from_this();
  route.slots += count;
  for (size_t i = 0; i < count; ++i) {
    const ConstBytes datagram = burst.datagram(i);
    const uint32_t slot = free_slots_.back();
    free_slots_.pop_back();
    slots_[slot] = {&route, static_cast<uint32_t>(datagram.size())};
    std::memcpy(buffers_->at(slot), datagram.data(), datagram.size());
    Post(slot);
  }
  counters_.datagrams_sent.Add(count);
  counters_.bytes_sent.Add(burst.bytes.size());
  return SendOutcome::kSent;
}

void QueuePairLink::Post(uint32_t slot) {
  keeper_->get()->AddSend(slot, slots_[slot].route->destination,
                          {buffers_->at(slot), slots_[slot].size}, buffers_->key());
}

void QueuePairLink::Flush() {
  if (keeper_->get() == nullptr) return;
  if (const int error = keeper_->get()->Flush(); error != 0) [[unlikely]] {
    FailQueuePair(SystemError(Concat("cannot post sends on ", device().info().name), error));
  }
}

// This may destroy the slot's route.
void QueuePairLink::Release(uint32_t slot) {
  Route& route = *std::exchange(slots_[slot].route, nullptr);
  free_slots_.push_back(slot);
  if (--route.slots == 0) std::exchange(route.self, nullptr).reset();
}

std::span<const IncomingBurst> QueuePairLink::Receive() {
  if (keeper_->has_news()) [[unlikely]] {
    HearFromKeeper();
  }
  if (spent_count_ >= group_size_) RepostReceives();
  if (fetched_ == 0) Fetch();
  if (fetched_ == 0 && paused_.empty()) return {};

  size_t arrived = 0;
  // A failure of the queue pair ends the loop. On an error only wr_id and the codes are valid.
  for (size_t i = 0; i < fetched_; ++i) {
    const ibv_wc& done = completions_[i];
    const bool ok = done.status == IBV_WC_SUCCESS;
    if (done.wr_id < slots_.size()) {
      ok ? OnSent(done.wr_id) : OnSendError(done.wr_id, {done.status, done.vendor_err});
      continue;
    }
    ibv_recv_wr& request = receive_requests_[done.wr_id - slots_.size()];
    request.next = std::exchange(spent_, &request);
    ++spent_count_;
    if (!ok) [[unlikely]] {
      OnReceiveError({done.status, done.vendor_err});
    } else if (const uint32_t prefix = buffers_->receive_prefix(); done.byte_len > prefix) {
      const uint32_t size = done.byte_len - prefix;
      arrivals_[arrived].bytes = {buffers_->at(done.wr_id) + prefix, size};
      arrivals_[arrived++].datagram_size = size;
      counters_.bytes_received.Add(size);
    }
  }
  fetched_ = 0;
  counters_.datagrams_received.Add(arrived);
  if (!paused_.empty()) ResumeRoutes();
  return {arrivals_.data(), arrived};
}

void QueuePairLink::Fetch() {
  if (keeper_->get() == nullptr) return;
  const int count = keeper_->get()->Poll(completions_);
  if (count >= 0) {
    fetched_ = count;
  } else {
    FailQueuePair({ErrorCode::kInternal,
                   Concat("cannot poll the completion queue on ", device().info().name)});
  }
}

void QueuePairLink::RepostReceives() {
  spent_count_ = 0;
  if (const int error = keeper_->get()->PostReceives(std::exchange(spent_, nullptr)); error != 0) {
    FailQueuePair(SystemError(Concat("cannot post receives on ", device().info().name), error));
  }
}

bool QueuePairLink::PrepareToSleep() {
  wake_->Clear();
  if (fetched_ != 0 || spent_count_ >= group_size_ || keeper_->has_news()) return false;
  Instant deadline = kNever;
  for (const auto& route : paused_) deadline = std::min(deadline, route->resume_at);
  if (keeper_->get() != nullptr && !keeper_->get()->Arm(*wake_) && expects_traffic) {
    deadline = std::min(deadline, Now() + kUnarmedPollInterval);
  }
  wake_->SetTimer(deadline);
  Fetch();
  return fetched_ == 0 && !has_events();
}

void QueuePairLink::OnSent(uint32_t slot) {
  Route& route = *slots_[slot].route;
  if (route.pause != Duration::zero()) [[unlikely]] {
    route.resume_at = Instant();  // The peer is ready again.
  }
  Release(slot);
}

void QueuePairLink::OnSendError(uint32_t slot, WorkError error) {
  CountError(domain_->device(), error);
  Route& route = *slots_[slot].route;
  const WorkFault fault = Classify(domain_->info().kind, error);
  if (fault == WorkFault::kPeerNotReady && !route.failed) return Hold(slot);

  counters_.send_errors.Add();
  if (fault == WorkFault::kQueuePairFailed) {
    return FailQueuePair(Explain(domain_->info(), error, nullptr));
  }
  if (fault == WorkFault::kLocalBug) keeper_->Check(wake_);
  if (!route.failed) FailRoute(route, Explain(domain_->info(), error, &route.gid));
  Release(slot);
}

// A datagram too long for its buffer fails at its sender too, which is where its loss is reported.
void QueuePairLink::OnReceiveError(WorkError error) {
  CountError(domain_->device(), error);
  if (error.status == IBV_WC_LOC_LEN_ERR || error.status == IBV_WC_REM_INV_REQ_ERR) {
    keeper_->Check(wake_);
  } else {
    FailQueuePair(Explain(domain_->info(), error, nullptr));
  }
}

// Keeps a datagram that the peer was not ready for, and pauses its route.
void QueuePairLink::Hold(uint32_t slot) {
  Route& route = *slots_[slot].route;
  slots_[slot].next_held = kNoSlot;
  (route.first_held == kNoSlot ? route.first_held : slots_[route.last_held].next_held) = slot;
  route.last_held = slot;
  if (route.resume_at != kNever) return;
  if (route.pause == Duration::zero()) paused_.push_back(route.self);
  route.pause = std::clamp(2 * route.pause, kFirstPause, kLongestPause);
  route.resume_at = Now() + route.pause;
  domain_->device().counters().rnr_pauses.Add();
}

uint32_t QueuePairLink::TakeHeld(Route& route) {
  return std::exchange(route.first_held, slots_[route.first_held].next_held);
}

// After a pause one datagram tries the peer. Any success sends the rest and ends the pause.
void QueuePairLink::ResumeRoutes() {
  const Instant now = Now();
  std::erase_if(paused_, [&](const std::shared_ptr<Route>& route) {
    const bool dropped = route.use_count() == (route->self != nullptr ? 2 : 1);
    route->failed |= dropped;
    if (route->failed || route->resume_at == Instant()) {
      while (route->first_held != kNoSlot) {
        const uint32_t slot = TakeHeld(*route);
        route->failed ? Release(slot) : Post(slot);
      }
      route->pause = Duration::zero();
      route->resume_at = kNever;
      return true;
    }
    if (route->resume_at <= now) {
      route->resume_at = kNever;
      Post(TakeHeld(*route));
    }
    return false;
  });
  Flush();
}

void QueuePairLink::FailRoute(Route& route, Status cause) {
  route.failed = true;
  events_.push_back({LinkEvent::Kind::kRouteFailed, route.self, std::move(cause)});
}

void QueuePairLink::FailQueuePair(Status cause) {
  generation_.fetch_add(1, std::memory_order_relaxed);
  keeper_->Rebuild(wake_);
  ResetBuffers();
  domain_->device().counters().down.Set(1);
  // Whoever has yet to hear of an earlier failure need only hear of this one.
  std::erase_if(events_, [](const LinkEvent& event) { return event.route == nullptr; });
  events_.push_back({LinkEvent::Kind::kQueuePairFailed, nullptr, std::move(cause)});
}

void QueuePairLink::HearFromKeeper() {
  const QueuePairKeeper::News news = keeper_->TakeNews();
  if (news.found_broken) {
    FailQueuePair({ErrorCode::kInternal,
                   Concat("the queue pair on ", device().info().name, " stopped after an error")});
  } else if (news.rebuilt) {
    domain_->device().counters().rebuilds.Add();
    domain_->device().counters().down.Set(0);
    events_.push_back({LinkEvent::Kind::kQueuePairRebuilt});
    RepostReceives();
  }
}

// Frees every send slot, and chains every receive buffer for posting.
void QueuePairLink::ResetBuffers() {
  fetched_ = 0;
  paused_.clear();
  for (uint32_t slot = 0; slot < slots_.size(); ++slot) {
    if (slots_[slot].route != nullptr) Release(slot);
  }
  free_slots_.clear();
  for (uint32_t slot = slots_.size(); slot-- != 0;) free_slots_.push_back(slot);
  spent_ = nullptr;
  spent_count_ = 0;  // Whoever brings the next queue pair posts them.
  for (ibv_recv_wr& request : receive_requests_) request.next = std::exchange(spent_, &request);
}

}  // namespace weft
