#include "dataplane/link/rdma/read_poller.h"

#include <poll.h>
#include <pthread.h>

#include <system_error>

#include "dataplane/base/check.h"
#include "dataplane/base/idler.h"
#include "dataplane/base/system_error.h"
#include "dataplane/base/text.h"

namespace weft {
namespace {

constexpr size_t kCompletionsPerPoll = 32;

}  // namespace

ReadPoller::~ReadPoller() {
  if (!has_thread()) return;
  stop_.store(true);
  self_.wake->Ring();
  thread_.join();
}

Status ReadPoller::StartThread(int number, int numa_node, Duration spin) {
  WEFT_ASSIGN_OR_RETURN(self_.wake, WakeSet::Create());
  try {
    thread_ = std::thread([this, number, numa_node, spin] {
      pthread_setname_np(pthread_self(), Concat("weft-poller-", number).c_str());
      PinThreadToNumaNode(numa_node);
      Run(spin);
    });
  } catch (const std::system_error& error) {
    return SystemError(Concat("cannot start poller ", number), error.code().value());
  }
  return {};
}

void ReadPoller::Run(Duration spin) {
  Idler idler(spin);
  while (!stop_.load(std::memory_order_relaxed)) {
    if (Poll() != 0) {
      working_passes_.Add();
    } else {
      idle_passes_.Add();
      if (idler.OnIdle()) continue;
      self_.wake->Clear();
      self_.wake->SetTimer(Arm(*self_.wake));
      self_.Announce();
      if (Poll() == 0 && !stop_.load()) {
        pollfd wait{.fd = self_.wake->descriptor(), .events = POLLIN};
        poll(&wait, 1, -1);
      }
      self_.asleep.store(false, std::memory_order_relaxed);
    }
    idler.OnWork();
  }
}

void ReadPoller::Publish() {
  if (submitted_.Publish() && has_thread()) self_.RingIfAsleep();
}

void ReadPoller::GiveUp(ReadRail& rail) {
  rail.give_up.store(true, std::memory_order_relaxed);
  if (has_thread()) self_.RingIfAsleep();
}

Instant ReadPoller::Arm(WakeSet& wake) {
  bool armed = true;
  for (ReadRail* rail = busy_.first(); rail != nullptr; rail = busy_.Next(*rail)) {
    armed &= rail->keeper->get()->Arm(wake);
  }
  return armed ? kNever : Now() + kUnarmedPollInterval;
}

uint32_t ReadPoller::Poll() {
  uint32_t work = PostSubmitted();
  for (ReadRail* next = busy_.first(); next != nullptr;) {
    ReadRail& rail = *std::exchange(next, busy_.Next(*next));
    const bool usable =
        rail.keeper->get()->Flush() == 0 && !rail.give_up.load(std::memory_order_relaxed);
    work += usable ? Collect(rail) : Abandon(rail);
    if (rail.posted.empty()) busy_.Remove(rail);
  }
  // This comes last, because a rail is not ours to touch once the home poller has all its pieces.
  if (finished_.Publish() && self_.wake != nullptr) home_.RingIfAsleep();
  return work;
}

// Leaves a batch open on each rail.
uint32_t ReadPoller::PostSubmitted() {
  uint32_t count = 0;
  for (ReadPiece* piece = nullptr; (piece = submitted_.Pop()) != nullptr; ++count) {
    ReadRail& rail = *piece->rail;
    busy_.Include(rail);
    rail.posted.PushBack(*piece);
    if (rail.give_up.load(std::memory_order_relaxed)) continue;
    rail.keeper->get()->AddRead(reinterpret_cast<uintptr_t>(piece), piece->from,
                                piece->remote_address, piece->remote_key, piece->into,
                                piece->local_key);
  }
  return count;
}

uint32_t ReadPoller::Collect(ReadRail& rail) {
  ibv_wc completions[kCompletionsPerPoll];
  const int count = rail.keeper->get()->Poll(completions);
  if (count < 0) return Abandon(rail);
  for (const ibv_wc& done : std::span(completions, count)) {
    ReadPiece& piece =
        *reinterpret_cast<ReadPiece*>(done.wr_id);  // NOLINT(performance-no-int-to-ptr)
    piece.outcome =
        done.status == IBV_WC_SUCCESS ? ReadPiece::Outcome::kArrived : ReadPiece::Outcome::kFailed;
    piece.error = {done.status, done.vendor_err};
    rail.posted.Remove(piece);
    finished_.Push(piece);
  }
  return count;
}

uint32_t ReadPoller::Abandon(ReadRail& rail) {
  // Its completion queue may still name these pieces, so it must never be polled again.
  rail.give_up.store(true, std::memory_order_relaxed);
  uint32_t count = 0;
  for (; !rail.posted.empty(); ++count) {
    ReadPiece& piece = *rail.posted.first();
    piece.outcome = ReadPiece::Outcome::kAbandoned;
    rail.posted.Remove(piece);
    finished_.Push(piece);
  }
  return count;
}

}  // namespace weft
