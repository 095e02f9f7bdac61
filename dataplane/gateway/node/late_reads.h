// The memory on which the RDMA reads of aborted pulls may yet land, as those of a push whose
// connection broke may. No shard starts another write there meanwhile, or that could succeed and be
// overwritten.
#pragma once

#include <algorithm>
#include <atomic>
#include <list>
#include <memory>
#include <mutex>

#include "dataplane/base/overlap.h"

namespace weft::gateway {

// Any thread may call it.
class LateReads {
 public:
  // The range counts until the result is released.
  std::shared_ptr<const void> Add(ConstBytes range) {
    const std::lock_guard lock(mutex_);
    ++count_;
    return {this, [this, at = ranges_.insert(ranges_.end(), range)](const void*) {
              const std::lock_guard removing(mutex_);
              ranges_.erase(at);
              --count_;
            }};
  }
  bool MayLandOn(ConstBytes range) const { return count_ != 0 && Overlaps(range); }

 private:
  [[gnu::noinline]] bool Overlaps(ConstBytes range) const {
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(ranges_, [range](ConstBytes late) { return Overlap(late, range); });
  }

  std::atomic<size_t> count_ = 0;
  mutable std::mutex mutex_;
  std::list<ConstBytes> ranges_;
};

}  // namespace weft::gateway
