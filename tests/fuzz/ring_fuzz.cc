// Uses both ends of a ring while the other side may scribble over it. An input is a series of Acts.
#include <deque>

#include "dataplane/base/check.h"
#include "dataplane/ring/ring.h"
#include "tests/fuzz/target.h"

namespace weft::fuzz {
namespace {

constexpr size_t kCapacity = 4 * kKiB;

enum class Verb : uint8_t { kWrite, kRead, kResumeWriter, kResumeReader, kScribble, kMoveCursor };

struct Act {
  Verb verb{};
  uint8_t kind = 0;
  uint16_t amount = 0;  // A size, or the line to scribble on.
  uint32_t unused = 0;
  uint64_t value = 0;
};

class Ring {
 public:
  void Do(const Act& act) {
    switch (act.verb) {
      case Verb::kWrite:
        return Write(act);
      case Verb::kRead:
        return Read();
      case Verb::kResumeWriter:
        writer_ = RingWriter::Resume(memory_);
        return;
      case Verb::kResumeReader:
        reader_ = RingReader(memory_);
        return;
      case Verb::kScribble:
        intact_ = false;
        return memory_.Header(act.amount * kCacheLine).store(act.value);
      case Verb::kMoveCursor:
        intact_ = false;
        return cursor_.position.store(act.value);
    }
  }

 private:
  // Its payload repeats `value`, which may well look like a header.
  void Write(const Act& act) {
    if (act.kind == 0) return;
    std::string tail;
    while (tail.size() < act.amount % (kCapacity / 4 - 2 * sizeof act.value))
      tail += Pack(act.value);
    if (writer_.Write(act.kind, act.value, std::as_bytes(std::span(tail)))) {
      unread_.push_back(Pack(act.kind, act.value) + tail);
    } else {
      WEFT_CHECK(!intact_ || !unread_.empty());
    }
  }

  // From a ring that was scribbled on, any record will do that lies within it.
  void Read() {
    RingRecord record;
    const RingReader::Peeked peeked = reader_.Peek(record);
    if (peeked != RingReader::Peeked::kRecord) {
      WEFT_CHECK(!intact_ || (peeked == RingReader::Peeked::kEmpty && unread_.empty()));
      return;
    }
    WEFT_CHECK(RangeFits(record.payload.data() - memory_.data, record.payload.size(), kCapacity));
    if (intact_) {
      WEFT_CHECK(!unread_.empty() &&
                 unread_.front() == Pack(record.kind) + std::string(AsText(record.payload)));
      unread_.pop_front();
    }
    reader_.Pop(record);
    reader_.Release();
  }

  struct alignas(kCacheLine) Line {
    std::byte bytes[kCacheLine];
  };

  RingCursor cursor_;
  std::vector<Line> lines_ = std::vector<Line>(kCapacity / kCacheLine);
  const RingMemory memory_{reinterpret_cast<std::byte*>(lines_.data()), kCapacity, &cursor_};
  RingWriter writer_{memory_};
  RingReader reader_{memory_};
  std::deque<std::string> unread_;
  bool intact_ = true;
};

}  // namespace

std::vector<std::string> Seeds() {
  const uint64_t header = uint64_t{RingMemory::Stamp(0)} << 32 | 100 << 8 | 1;
  const std::string read = Pack(Act{Verb::kRead});
  std::string laps;
  for (uint16_t size = 0; size < 1000; size += 70) {
    laps += Pack(Act{Verb::kWrite, 1, size, 0, header}) + read;
  }
  return {laps, laps + Pack(Act{Verb::kResumeWriter}, Act{Verb::kResumeReader}) + laps,
          Pack(Act{.verb = Verb::kScribble, .value = header}) + read + laps,
          Pack(Act{.verb = Verb::kMoveCursor, .value = ~uint64_t{100}}, Act{Verb::kResumeWriter},
               Act{Verb::kResumeReader}) +
              laps};
}

void Run(ConstBytes input) {
  Ring ring;
  for (Act act; Take(input, act);) ring.Do(act);
}

}  // namespace weft::fuzz
