#include "dataplane/gateway/relay/uplink_table.h"

#include <sys/epoll.h>

#include <algorithm>

#include "dataplane/base/system_error.h"

namespace weft::gateway {
namespace {

// Asking for doorbells is a system call, so one may wait this long while the poller is awake.
constexpr Duration kDoorbellInterval = std::chrono::microseconds(50);
// This exceeds a scheduler's time slice, so that a busy program is not parked for lack of a core.
constexpr Duration kParkingInterval = std::chrono::milliseconds(10);

bool FinishParking(Uplink* uplink) {
  return uplink->activity().FinishParking(
      uplink->broken() ? !uplink->retired : uplink->has_records() || uplink->WriteWaiting());
}

}  // namespace

Status UplinkTable::Add(std::unique_ptr<Uplink>& uplink) {
  const EndpointId id = uplink->id();
  if (index_.contains(id)) return {ErrorCode::kAlreadyExists, "the endpoint is already open"};
  epoll_event event{.events = EPOLLIN, .data = {.ptr = uplink.get()}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, uplink->doorbell_socket(), &event) != 0) {
    return SystemError("watching the endpoint's doorbell");
  }
  uplink->widely_known = EndReservation(id) != 0;
  if (expects_pins_) uplink->layout().header().staging_may_be_pinned = true;
  uplink->Start();
  index_[id] = uplink.get();
  uplinks_[id] = std::move(uplink);
  return {};
}

std::unique_ptr<Uplink> UplinkTable::Remove(Uplink& uplink) {
  IgnoreDoorbell(uplink);
  uplink.queue_entry.Withdraw();
  std::erase(hot_, &uplink);
  last_found_ = nullptr;
  index_.erase(uplink.id());
  return std::move(uplinks_.extract(uplink.id()).mapped());
}

void UplinkTable::Reserve(FabricId fabric, EndpointId id) {
  if (!index_.contains(id)) reserved_[id] = fabric;
}

FabricId UplinkTable::EndReservation(EndpointId id) {
  const auto node = reserved_.extract(id);
  return node.empty() ? 0 : node.mapped();
}

bool UplinkTable::IsReserved(FabricId fabric, EndpointId id) const {
  const auto found = reserved_.find(id);
  return found != reserved_.end() && found->second == fabric;
}

Uplink* UplinkTable::FindAny(EndpointId id) const {
  const auto found = index_.find(id);
  return found == index_.end() ? nullptr : found->second;
}

void UplinkTable::ExpectPins() {
  if (std::exchange(expects_pins_, true)) return;
  for (const auto& [id, uplink] : uplinks_) uplink->layout().header().staging_may_be_pinned = true;
}

void UplinkTable::AnswerDoorbells(Instant now) {
  next_doorbell_check_ = now + kDoorbellInterval;
  constexpr int kBatch = 64;
  epoll_event events[kBatch];
  const int count = epoll_wait(epoll_.get(), events, kBatch, 0);
  for (int i = 0; i < count; ++i) {
    Uplink& uplink = *static_cast<Uplink*>(events[i].data.ptr);
    // A hang-up stays readable. The attach socket, not this one, says whether the client is dead.
    if (uplink.broken() || !Doorbell::Drain(uplink.doorbell_socket())) IgnoreDoorbell(uplink);
    uplink.activity().Heat();
  }
}

void UplinkTable::IgnoreDoorbell(const Uplink& uplink) {
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, uplink.doorbell_socket(), nullptr);
}

void UplinkTable::ParkQuiet(Instant now) {
  next_parking_ = now + kParkingInterval;
  ParkFrom(std::partition(hot_.begin(), hot_.end(),
                          [](Uplink* uplink) { return uplink->activity().TakeRecentUse(); }));
  // The poller has not slept for a whole interval.
  for (Uplink* uplink : hot_) uplink->activity().SpareLibrary();
}

void UplinkTable::ParkFrom(std::vector<Uplink*>::iterator first) {
  if (first == hot_.end()) return;
  bool any_spared = false;
  for (Uplink* uplink : std::span(first, hot_.end()))
    any_spared |= uplink->activity().BeginParking();
  SleepBarrier(any_spared);
  hot_.erase(std::remove_if(first, hot_.end(), FinishParking), hot_.end());
}

bool UplinkTable::PrepareToSleep(std::vector<pollfd>& sources) {
  sources.push_back({.fd = epoll_.get(), .events = POLLIN});
  ParkFrom(hot_.begin());
  return hot_.empty();
}

void UplinkTable::OnWoken(Instant now, std::span<const pollfd> sources) {
  const auto doorbells = std::ranges::find(sources, epoll_.get(), &pollfd::fd);
  const bool rang = doorbells != sources.end() && doorbells->revents != 0;
  next_doorbell_check_ = rang ? now : now + kDoorbellInterval;
  next_parking_ = now + kParkingInterval;
}

}  // namespace weft::gateway
