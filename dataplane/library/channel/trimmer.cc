#include "dataplane/library/channel/trimmer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <span>

namespace weft {
namespace {

// A writer that comes back to life waits for this many trims at most.
constexpr size_t kWatchesPerLock = 16;

}  // namespace

void DiscardPages(MutableBytes bytes) {
  const auto page = static_cast<size_t>(getpagesize());
  const size_t lead = -reinterpret_cast<uintptr_t>(bytes.data()) % page;
  if (bytes.size() < lead + page) return;
  const MutableBytes pages = bytes.subspan(lead, (bytes.size() - lead) / page * page);
  // The first is for shared memory and the second for private. Both refuse locked pages, which the
  // program wants to keep.
  if (madvise(pages.data(), pages.size(), MADV_REMOVE) != 0) {
    madvise(pages.data(), pages.size(), MADV_DONTNEED);
  }
}

Trimmer::Watch::~Watch() {
  if (trimmer_ == nullptr) return;
  const std::lock_guard lock(trimmer_->mutex_);
  if (!listed_.load()) return;
  trimmer_->watches_.Remove(*this);
  --trimmer_->size_;
}

void Trimmer::Add(Watch& watch) {
  const std::lock_guard lock(mutex_);
  if (watch.listed_.exchange(true)) return;
  watches_.PushBack(watch);
  ++size_;
  if (due_ != kNever) return;
  due_ = Now() + kInterval;
  wake_();
}

Instant Trimmer::Run(Instant now) {
  std::unique_lock lock(mutex_);
  if (now < due_) return due_;
  for (size_t left = size_; left != 0; left = std::min(left, size_)) {
    const size_t count = std::min(left, kWatchesPerLock);
    Review(count);
    left -= count;
    lock.unlock();
    lock.lock();
  }
  due_ = size_ == 0 ? kNever : now + kInterval;
  return due_;
}

void Trimmer::Review(size_t count) {
  std::array<Watch*, kWatchesPerLock> idle{};
  size_t idle_count = 0;
  while (count-- > 0) {
    Watch& watch = *watches_.first();
    watches_.PopFront();
    if (watch.used_.exchange(false)) {
      watches_.PushBack(watch);
    } else {
      watch.listed_.store(false);
      idle[idle_count++] = &watch;
    }
  }
  if (idle_count != 0) SleepBarrier();
  for (Watch* watch : std::span(idle).first(idle_count)) {
    if (watch->trim_()) {
      --size_;
    } else {
      watch->listed_.store(true);
      watches_.PushBack(*watch);
    }
  }
}

}  // namespace weft
