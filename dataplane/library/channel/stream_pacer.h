#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "dataplane/base/clock.h"
#include "dataplane/ring/ring.h"

namespace weft {

// Keeps a ring's reader off the heels of a writer that streams records.
//
// A reader that is close behind prefetches each line from the writer just before it is written, and
// both then wait for every line to cross. Resting briefly lets the writer get away. Only a long,
// dense stream that we are not answering earns a rest, so an exchange never waits for one. The
// writer may yet be waiting for us by another way, as in a ring of ranks. It then fails to get
// away, and each failure doubles the stream that it takes to earn the next rest.
class StreamPacer {
 public:
  bool Resting(const RingReader& reader) {
    if (rests_ != 0) [[unlikely]] {
      Review(reader);
    }
    return rests_ != 0;
  }

  // The reader has come to where it is by `records`, of which the last took `lines`.
  void OnRead(const RingReader& reader, size_t records, size_t lines, bool caught_up) {
    unanswered_ += records;
    if (unanswered_ < records_to_earn_) return;
    const int64_t read = unanswered_ - read_at_last_look_;
    if (records != 0) lines_ = static_cast<int64_t>(lines);
    if (!caught_up && (read < kLeadLines || lines_ != 1 || reader.HasRecordAt(kLeadLines))) return;
    const Instant now = Now();
    rests_ = now - looked_at_ < DenseGap() * read ? 1 : 0;
    looked_at_ = now;
    read_at_last_look_ = unanswered_;
  }

  // Whether we wrote to the peer after all that we read from it.
  bool answered() const { return unanswered_ == 0; }

  // We wrote to the peer, or are about to sleep.
  void Reset() {
    // A sender that streams has few stores to spare.
    if (unanswered_ == 0) return;
    unanswered_ = read_at_last_look_ = 0;
    rests_ = 0;
  }

 private:
  static constexpr int64_t kStreamRecords = 256;
  static constexpr int64_t kMostRecordsToEarn = 65536;
  // Farther than processors prefetch.
  static constexpr int64_t kLeadLines = 128;
  static constexpr int64_t kLeadRecords = 16;
  static constexpr Duration kDenseGap = std::chrono::nanoseconds(380);
  static constexpr Duration kDenseGapPerLine = std::chrono::nanoseconds(20);
  static constexpr Duration kRest = std::chrono::microseconds(4);
  static constexpr uint32_t kMostRests = 6;

  Duration DenseGap() const { return kDenseGap + kDenseGapPerLine * lines_; }

  // A writer that we have slowed down gets another rest, and one that has got away or stopped none.
  [[gnu::noinline]] void Review(const RingReader& reader) {
    if (Now() < looked_at_ + rests_ * kRest) return;
    if (reader.HasRecordAt(std::max(kLeadLines / lines_, kLeadRecords) * lines_)) {
      rests_ = 0;
      records_to_earn_ = kStreamRecords;
    } else if (rests_ < kMostRests && reader.HasRecordAt(rests_ * (kRest / DenseGap()) * lines_)) {
      ++rests_;
    } else {
      Reset();
      records_to_earn_ = std::min(2 * records_to_earn_, kMostRecordsToEarn);
    }
  }

  uint32_t rests_ = 0;  // In a row, counting the one under way.
  int64_t records_to_earn_ = kStreamRecords;
  int64_t lines_ = 1;  // Of the last record. The next are taken to be as long.
  int64_t unanswered_ = 0;
  int64_t read_at_last_look_ = 0;
  Instant looked_at_;
};

}  // namespace weft
