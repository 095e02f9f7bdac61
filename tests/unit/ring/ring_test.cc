#include <gtest/gtest.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>
#include <deque>
#include <thread>
#include <vector>

#include "dataplane/base/unix_socket.h"
#include "dataplane/formats/attach_protocol.h"
#include "dataplane/ring/doorbell.h"
#include "dataplane/ring/ring.h"
#include "tests/support/seed.h"

namespace weft {
namespace {

using Peeked = RingReader::Peeked;

// While this is not 0, the clock stands at so many seconds.
time_t stopped_clock = 0;

template <size_t Bytes>
struct RingOf {
  static constexpr size_t kBytes = Bytes;
  RingMemory memory() { return {bytes, kBytes, &cursor}; }

  alignas(kCacheLine) std::byte bytes[kBytes] = {};
  RingCursor cursor;
};
using TestRing = RingOf<4 * kKiB>;

// Payload that would pass for a record's header one lap later, were it left in place.
void FillWithFutureHeaders(TestRing& ring, std::byte* payload, size_t size, uint64_t lap) {
  for (size_t at = 0; at + 8 <= size; at += 8) {
    const uint64_t position = (lap + 1) * TestRing::kBytes + (payload + at - ring.bytes);
    const uint64_t header = uint64_t{RingMemory::Stamp(position)} << 32 | 1;
    std::memcpy(payload + at, &header, sizeof header);
  }
}

TEST(RingTest, DeliversExactlyWhatWasWrittenThroughWrapsAndWriterRestarts) {
  std::mt19937_64 random(testing::Seed());
  TestRing ring;
  RingWriter writer(ring.memory());
  RingReader reader(ring.memory());
  std::deque<std::vector<std::byte>> expected;
  for (int step = 0; step < 200'000; ++step) {
    if (random() % 1000 == 0) writer = RingWriter::Resume(ring.memory());
    if (random() % 2 == 0) {
      const size_t size = random() % (step / 500 % 2 == 0 ? 57 : TestRing::kBytes / 4);
      std::byte* room = writer.Reserve(size);
      ASSERT_TRUE(room != nullptr || !expected.empty());
      if (room == nullptr) continue;
      FillWithFutureHeaders(ring, room, size, reader.position() / TestRing::kBytes + random() % 2);
      expected.emplace_back(room, room + size);
      writer.Commit(7, size);
      continue;
    }
    RingRecord record;
    ASSERT_EQ(reader.Peek(record), expected.empty() ? Peeked::kEmpty : Peeked::kRecord);
    if (expected.empty()) continue;
    ASSERT_EQ(record.kind, 7);
    ASSERT_EQ(std::vector(record.payload.begin(), record.payload.end()), expected.front());
    expected.pop_front();
    reader.Pop(record);
    reader.Release();
  }
}

TEST(RingTest, AStreamEarnsLongLapsAndLosesThemAndNoOldPayloadIsTakenForARecord) {
  std::mt19937_64 random(testing::Seed());
  constexpr size_t kShortLap = TestRing::kBytes / 4;
  constexpr size_t kLongest = kShortLap / 4;
  TestRing ring;
  RingWriter writer(ring.memory(), kShortLap);
  RingReader reader(ring.memory());
  // Returns how far into the ring the record ended.
  const auto pass = [&](size_t size) {
    std::byte* room = writer.Reserve(size);
    FillWithFutureHeaders(ring, room, size, reader.position() / TestRing::kBytes + random() % 4);
    writer.Commit(7, size);
    RingRecord record;
    EXPECT_EQ(reader.Peek(record), Peeked::kRecord);
    EXPECT_EQ(record.payload.data(), room);
    reader.Pop(record);
    reader.Release();
    EXPECT_FALSE(reader.HasRecord());
    return static_cast<size_t>(room + size - ring.bytes);
  };
  const auto farthest_of = [&](int records, size_t longest) {
    size_t farthest = 0;
    for (int i = 0; i < records; ++i) farthest = std::max(farthest, pass(random() % longest));
    return farthest;
  };
  for (stopped_clock = 1; stopped_clock < 4 && !HasFailure();) {
    EXPECT_LE(farthest_of(1000, RingWriter::kLineBytes), kShortLap);
    while (farthest_of(100, kLongest) <= kShortLap && !HasFailure()) continue;
    farthest_of(1000, kLongest);
    ++stopped_clock;
    farthest_of(200, kLongest);
  }
  stopped_clock = 0;
}

TEST(RingTest, ARecordThatOverrunsTheRingIsCorrupt) {
  TestRing ring;
  ring.memory().Header(0) = uint64_t{RingMemory::Stamp(0)} << 32 | TestRing::kBytes << 8 | 1;
  RingRecord record;
  EXPECT_EQ(RingReader(ring.memory()).Peek(record), Peeked::kCorrupt);
}

TEST(RingTest, ACursorAheadOfTheWriterOnlyFillsTheRing) {
  TestRing ring;
  ring.cursor.position = 1 << 20;
  EXPECT_EQ(RingWriter(ring.memory()).Reserve(8), nullptr);
}

// The reader sleeps whenever the ring is empty, and each record waits for the one before it to be
// read, so one lost wake-up stops both.
void ExpectNoWakeUpIsLost() {
  constexpr uint64_t kRecords = 20'000;
  TestRing ring;
  SleepFlag flag;
  flag.SpareWakers();
  const auto sockets = CreateSocketPair().OrThrow();
  std::atomic<bool> gave_up = false;
  std::thread writing([&] {
    std::mt19937_64 random(testing::Seed());
    RingWriter writer(ring.memory());
    for (uint64_t i = 0; i < kRecords; ++i) {
      while (writer.Unread() != 0 && !gave_up) std::this_thread::yield();
      for (uint64_t gap = random() % 300; gap != 0; --gap) asm volatile("");
      if (writer.Write(1, i)) Doorbell(&flag, sockets.first.get()).RingIfAsleep();
    }
  });

  RingReader reader(ring.memory());
  uint64_t read = 0;
  while (read < kRecords && !gave_up) {
    if (RingRecord record; reader.Peek(record) == Peeked::kRecord) {
      uint64_t number = 0;
      EXPECT_TRUE(Take(record.payload, number) && number == read++);
      reader.SkipAll();
      reader.Release();
      continue;
    }
    flag.Raise();
    SleepBarrier();
    pollfd socket{sockets.second.get(), POLLIN, 0};
    gave_up = !reader.HasRecord() && poll(&socket, 1, 60'000) == 0;
    Doorbell::Drain(sockets.second.get());
    flag.Lower();
  }
  writing.join();
  EXPECT_EQ(read, kRecords);
}

TEST(DoorbellTest, LosesNoWakeUpWithFencesOrWithout) {
  ExpectNoWakeUpIsLost();
  EnableCheapWakeups();
  ExpectNoWakeUpIsLost();
}

TEST(RingTest, WritesOfEverySizeArriveWhileLinesAreClaimedAhead) {
  std::mt19937_64 random(testing::Seed());
  RingOf<32 * kKiB> ring;
  std::vector<std::byte> source(sizeof ring.bytes / 4 - 8);
  for (std::byte& byte : source) byte = static_cast<std::byte>(random());
  RingWriter writer(ring.memory());
  RingReader reader(ring.memory());
  for (int round = 0; round < 2000; ++round) {
    size_t written = 0;
    for (size_t wanted = random() % 560; written < wanted; ++written) {
      const uint64_t size = random() % (round / 20 % 2 == 0 ? 49 : source.size());
      const ConstBytes tail = ConstBytes(source).first(size);
      const bool taking_turns = random() % 2 == 0;
      if (!(taking_turns ? writer.WriteAny(1, AsBytes(size), tail, taking_turns)
                         : writer.Write(1, size, tail))) {
        break;
      }
    }
    writer.ClaimNext();
    RingRecord record;
    for (; written != 0; --written) {
      ASSERT_EQ(reader.Peek(record), Peeked::kRecord);
      ConstBytes payload = record.payload;
      uint64_t size = 0;
      ASSERT_TRUE(Take(payload, size) && payload.size() == size);
      ASSERT_TRUE(std::equal(payload.begin(), payload.end(), source.begin()));
      reader.Pop(record);
    }
    ASSERT_EQ(reader.Peek(record), Peeked::kEmpty);
    reader.Release();
  }
}

TEST(HandoverCopyTest, CopiesExactlyTheRangeAtEveryAlignment) {
  std::vector<std::byte> source(300);
  for (size_t i = 0; i < source.size(); ++i) source[i] = static_cast<std::byte>(i | 1);
  for (size_t offset = 0; offset < kCacheLine; ++offset) {
    for (const size_t size : {0, 1, 17, 63, 64, 65, 128, 129, 200, 300}) {
      std::vector<std::byte> expected(400);
      std::copy_n(source.begin(), size, &expected[offset]);
      for (const auto copy : {HandoverCopy::Stream, CopyArrival}) {
        std::vector<std::byte> copied(expected.size());
        copy(&copied[offset], source.data(), size);
        ASSERT_EQ(copied, expected) << size << " bytes at " << offset;
      }
    }
  }
}

TEST(AttachCodecTest, IgnoresLaterFieldsAndRefusesEveryShortPacket) {
  const std::string packet = attach::Encode(attach::Hello{.domain = "f/d", .ticket = "t"});
  attach::Hello hello;
  ASSERT_TRUE(attach::Decoder(packet + "from a later version").Read(hello));
  EXPECT_EQ(hello.domain, "f/d");
  EXPECT_EQ(hello.ticket, "t");
  for (size_t size = 0; size < packet.size(); ++size) {
    EXPECT_FALSE(attach::Decoder(packet.substr(0, size)).Read(hello)) << size;
  }
}

}  // namespace
}  // namespace weft

// This takes the place of the C library's.
// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int clock_gettime(clockid_t clock,
                                                            timespec* time) noexcept {
  *time = {.tv_sec = weft::stopped_clock};
  return weft::stopped_clock != 0 ? 0 : static_cast<int>(syscall(SYS_clock_gettime, clock, time));
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
