#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "dataplane/library/channel/pairing.h"
#include "dataplane/library/channel/ring_trim.h"
#include "dataplane/library/mover/bounce_buffer.h"
#include "tests/unit/library/discarding.h"

namespace weft {
namespace {

std::pair<Pairing, Pairing> BothEnds() {
  const UniqueFd file = CreateSealedMemory("pair", PairLayout::kFileBytes).OrThrow();
  const auto end = [&](size_t side) {
    return Pairing{.memory = Mapping::MapSparse(file.get(), PairLayout::kFileBytes).OrThrow(),
                   .side = side,
                   .peers_side = 1 - side};
  };
  return {end(0), end(1)};
}

// Runs rounds without a pause, so that every gap between two uses counts as idleness.
std::jthread TrimEagerly(Trimmer& trimmer, std::atomic<uint64_t>& rounds) {
  return std::jthread([&trimmer, &rounds](const std::stop_token& stop) {
    for (Instant now = Now(); !stop.stop_requested(); ++rounds) {
      trimmer.Run(now += 2 * Trimmer::kInterval);
      std::this_thread::yield();
    }
  });
}

TEST(PairingTest, AWithdrawalAndAJoinExcludeEachOther) {
  const auto [left, right] = BothEnds();
  EXPECT_TRUE(left.Join());
  EXPECT_TRUE(left.Withdraw());
  EXPECT_FALSE(right.Join());
  EXPECT_FALSE(left.joined_by_both());

  const auto [first, second] = BothEnds();
  EXPECT_TRUE(first.Join());
  EXPECT_TRUE(second.Join());
  EXPECT_FALSE(first.Withdraw());
  EXPECT_TRUE(second.joined_by_both());
}

TEST(TrimmerTest, ItTrimsAfterAWholeIdleIntervalAndThenSleeps) {
  int wakes = 0;
  int trims = 0;
  Trimmer trimmer([&] { ++wakes; });
  Trimmer::Watch watch(&trimmer, [&] { return ++trims == 2; });
  EXPECT_EQ(trimmer.Run(Now()), kNever);
  watch.NoteUse();
  watch.NoteUse();
  Instant due = trimmer.Run(Now() + Trimmer::kInterval);
  watch.NoteUse();
  due = trimmer.Run(due);
  EXPECT_EQ(std::pair(wakes, trims), std::pair(1, 0));
  due = trimmer.Run(due);
  EXPECT_EQ(trimmer.Run(due), kNever);
  watch.NoteUse();
  EXPECT_EQ(std::pair(wakes, trims), std::pair(2, 2));
}

TEST(TrimmerTest, NoRecordAndNoPieceLosesAByteToATrim) {
  if (!SystemDiscardsPages()) GTEST_SKIP() << kKeepsPages;
  EnableCheapWakeups();
  const auto [pairing, other] = BothEnds();
  const RingMemory ring{pairing.memory.data() + PairLayout::RingOffset(0),
                        PairLayout::kShortRingBytes, &other.mine().read_cursor};
  Trimmer trimmer([] {});
  RingTrim trim(&trimmer, ring);
  BounceBuffer buffer(&trimmer, {pairing.mine().slot_holders,
                                 pairing.memory.data() + PairLayout::BounceOffset(0, true), 1});
  RingWriter writer(ring);
  RingReader reader(ring);
  std::atomic<uint64_t> rounds = 0;
  const std::jthread thread = TrimEagerly(trimmer, rounds);
  const auto await_rounds = [&](uint64_t count) {
    for (const uint64_t end = rounds + count; rounds < end;) std::this_thread::yield();
  };
  for (size_t i = 0; i < 600; ++i) {
    const std::vector<std::byte> sent(1 + i * 977 % (8 * kKiB), static_cast<std::byte>(i | 1));
    trim.Cover(writer.Reach(sent.size()));
    const BounceBuffer::Ticket ticket = buffer.Lend().value();
    ASSERT_TRUE(writer.WriteAny(1, {}, sent));
    std::ranges::copy(sent, buffer.At(ticket));
    await_rounds(i % 4);
    RingRecord record;
    ASSERT_EQ(reader.Peek(record), RingReader::Peeked::kRecord);
    ASSERT_TRUE(std::ranges::equal(record.payload, sent));
    ASSERT_TRUE(std::equal(sent.begin(), sent.end(), buffer.At(ticket)));
    reader.Pop(record);
    reader.Release();
    ticket.TakeBack();
    await_rounds(i % 3);
  }
  await_rounds(3);
  EXPECT_EQ(*buffer.At({}), std::byte{0});
}

}  // namespace
}  // namespace weft
