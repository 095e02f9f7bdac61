#include "dataplane/library/channel/paired_channels.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "dataplane/base/fork.h"
#include "dataplane/base/system_error.h"
#include "dataplane/library/channel/local_channel.h"
#include "weft/host_process.h"

namespace weft {
namespace {

// Polling this few costs less than wake hints would cost their peers.
constexpr size_t kAlwaysPolled = 4;
// Unparking takes a system call on each side, which this keeps rare.
constexpr Duration kQuietTime = std::chrono::milliseconds(100);
// This is more than a socket holds, and keeps a peer that rings without end from holding us.
constexpr size_t kMaxPacketsRead = 1024;

}  // namespace

Status PairedChannels::WatchSocket(const Pairing& pairing, uint32_t number) {
  const bool own = pairing.socket.valid();
  if (!own && watches_doorbell_) return {};
  epoll_event event{.events = EPOLLIN, .data = {.u32 = own ? number : kDoorbell}};
  if (epoll_ctl(epoll_, EPOLL_CTL_ADD, own ? pairing.socket.get() : doorbell_, &event) != 0) {
    return SystemError("watching its socket");
  }
  watches_doorbell_ |= !own;
  return {};
}

void PairedChannels::Add(LocalChannel& channel) {
  channel.SetHintBit(added_++ % WakeHints::kBits);
  polled_.push_back(&channel);
}

void PairedChannels::Remove(LocalChannel& channel) {
  // Closing is not enough while a child between fork and exec shares the socket.
  if (const PrivateFd& socket = channel.pairing().socket; socket.valid()) {
    epoll_ctl(epoll_, EPOLL_CTL_DEL, socket.get(), nullptr);
  }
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

void PairedChannels::ReadDoorbell(const std::function<void(const Packet&)>& on_packet) {
  const internal::CancellationHeld held;
  for (size_t i = 0; i < kMaxPacketsRead; ++i) {
    // A look first spares a plain ring the lock that receiving descriptors needs.
    char start[2];
    const ssize_t size = recv(doorbell_, start, sizeof start, MSG_DONTWAIT | MSG_PEEK);
    if (size < 0) return;
    rung_ = true;
    if (size <= 1) {
      if (recv(doorbell_, start, sizeof start, MSG_DONTWAIT) <= 0) return;
      continue;
    }
    const DescriptorGuard guard;
    if (const Result<Packet> packet = ReceivePacket(doorbell_); packet.ok()) on_packet(*packet);
  }
}

void PairedChannels::AnswerDoorbell() {
  if (!std::exchange(rung_, false) || parked_count_ == 0) return;
  for (const std::vector<LocalChannel*>& parked : parked_) {
    for (size_t i = parked.size(); i-- > 0;) {
      if (parked[i]->WasRung() || parked[i]->pairing().hung_up()) Unpark(*parked[i]);
    }
  }
}

}  // namespace weft
