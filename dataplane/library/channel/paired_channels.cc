#include "dataplane/library/channel/paired_channels.h"

#include <sys/epoll.h>

#include <algorithm>
#include <bit>

#include "dataplane/base/system_error.h"
#include "dataplane/library/channel/local_channel.h"

namespace weft {
namespace {

// Polling this few costs less than wake hints would cost their peers.
constexpr size_t kAlwaysPolled = 4;
// Unparking takes a system call on each side, which this keeps rare.
constexpr Duration kQuietTime = std::chrono::milliseconds(100);

}  // namespace

Status PairedChannels::WatchSocket(int socket, uint32_t number) const {
  epoll_event event{.events = EPOLLIN, .data = {.u32 = number}};
  if (epoll_ctl(epoll_, EPOLL_CTL_ADD, socket, &event) == 0) return {};
  return SystemError("watching its socket");
}

void PairedChannels::Add(LocalChannel& channel) {
  channel.SetHintBit(added_++ % WakeHints::kBits);
  polled_.push_back(&channel);
}

void PairedChannels::Remove(LocalChannel& channel) {
  // Closing is not enough while a child between fork and exec shares the socket.
  epoll_ctl(epoll_, EPOLL_CTL_DEL, channel.socket(), nullptr);
  Unpark(channel);
  std::erase(polled_, &channel);
}

void PairedChannels::Unpark(LocalChannel& channel) {
  if (!channel.parked()) return;
  channel.Unpark();
  std::erase(parked_[channel.hint_bit()], &channel);
  --parked_count_;
  polled_.push_back(&channel);
}

size_t PairedChannels::TakeWakeHints() {
  const size_t before = polled_.size();
  for (uint64_t bits = wake_hints_->Take(); bits != 0; bits &= bits - 1) {
    const std::vector<LocalChannel*>& parked = parked_[std::countr_zero(bits)];
    for (size_t i = parked.size(); i-- > 0;) {
      if (parked[i]->WasRung()) Unpark(*parked[i]);
    }
  }
  return polled_.size() - before;
}

void PairedChannels::ParkQuiet(Instant now) {
  const bool few = polled_.size() + parked_count_ <= kAlwaysPolled;
  if (few || wake_hints_ == &unshared_ || now < next_parking_) return;
  next_parking_ = now + kQuietTime;
  bool any = false;
  for (LocalChannel* channel : polled_) any |= channel->ParkIfQuiet();
  if (!any) return;
  // After the barrier a record is either seen now, or its writer sees the flag.
  SleepBarrier();
  std::erase_if(polled_, [this](LocalChannel* channel) {
    if (channel->parked() && channel->HasRecord()) channel->Unpark();
    if (!channel->parked()) return false;
    parked_[channel->hint_bit()].push_back(channel);
    ++parked_count_;
    return true;
  });
}

}  // namespace weft
