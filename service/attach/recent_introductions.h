#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>

#include "dataplane/formats/attach_protocol.h"

namespace weft::attach {

// The last introductions that one client was sent. Both ends of a pair often ask at once, and this
// spares them a second pair's memory.
class RecentIntroductions {
 public:
  void Add(PairIds pair) {
    if (recent_.size() == kKept) recent_.pop_front();
    recent_.push_back(pair);
    ++sent_;
  }

  // Whether the pair is among those that followed the first `heard`.
  bool CameAfter(uint64_t heard, PairIds pair) const {
    const auto count = std::min<uint64_t>(sent_ - std::min(heard, sent_), recent_.size());
    return std::find(recent_.end() - static_cast<ptrdiff_t>(count), recent_.end(), pair) !=
           recent_.end();
  }

 private:
  // This is about as many as the client's socket holds.
  static constexpr size_t kKept = 128;

  std::deque<PairIds> recent_;
  uint64_t sent_ = 0;
};

}  // namespace weft::attach
