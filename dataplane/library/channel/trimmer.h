#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <utility>

#include "dataplane/base/bytes.h"
#include "dataplane/base/clock.h"
#include "dataplane/base/list.h"
#include "dataplane/ring/doorbell.h"

namespace weft {

// Gives the whole pages within `bytes` back to the system. They read as zeros afterwards.
void DiscardPages(MutableBytes bytes);

// Gives back the pages of rings and bounce buffers that have fallen idle. It runs on the
// attachment's thread, because a program may make no call for hours after its last message.
//
// A writer publishes which bytes it is about to touch, calls Watch::NoteUse, and then touches them.
// Either a trim sees what was published, or NoteUse waits for that trim to end. So a busy writer
// takes no lock and no fence.
class Trimmer {
 public:
  // Stands for one ring or buffer. Make it the last member of its owner, so that it goes first.
  class Watch {
   public:
    // `trim` discards what the writer has not published and no reader needs, on the trimmer's
    // thread. It returns false if it should be called again. With no trimmer it is never called.
    Watch(Trimmer* trimmer, std::function<bool()> trim)
        : trimmer_(trimmer), trim_(std::move(trim)) {}
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

    void NoteUse() {
      used_.store(true, std::memory_order_relaxed);
      Doorbell::WakerBarrier();
      if (!listed_.load(std::memory_order_acquire) && trimmer_ != nullptr) trimmer_->Add(*this);
    }

   private:
    friend class Trimmer;

    Trimmer* const trimmer_;
    const std::function<bool()> trim_;
    std::atomic<bool> used_ = false;  // Since the last round.
    std::atomic<bool> listed_ = false;
    ListLinks<Watch> links_;
  };

  // Faulting a page in again costs about a microsecond, so this keeps that to a percent or two of
  // the time of a program that pauses again and again.
  static constexpr Duration kInterval = std::chrono::milliseconds(400);

  // `wake` has Run called soon. It is called only when Run last returned kNever.
  explicit Trimmer(std::function<void()> wake) : wake_(std::move(wake)) {}

  // Trims what has been idle for a whole interval, and returns when to call it again.
  Instant Run(Instant now);

 private:
  [[gnu::noinline]] void Add(Watch& watch);
  // Looks at the first `count` of the list, which has as many.
  void Review(size_t count);

  const std::function<void()> wake_;
  std::mutex mutex_;
  List<Watch, &Watch::links_> watches_;
  size_t size_ = 0;
  Instant due_ = kNever;
};

}  // namespace weft
