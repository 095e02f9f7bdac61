// Strided targets and strided buffers, in every kind of operation.
#include <cstring>

#include "tests/conformance/fixture.h"

namespace weft::testing {
namespace {

size_t EndOf(const Stride& stride) {
  return stride.start + (stride.count - 1) * stride.step + stride.size;
}

Bytes Gather(std::span<const std::byte> memory, const Stride& stride) {
  Bytes bytes(stride.size * stride.count);
  for (size_t i = 0; i < stride.count; ++i) {
    std::memcpy(&bytes[i * stride.size], &memory[stride.start + i * stride.step], stride.size);
  }
  return bytes;
}

// What `memory` holds once `bytes` have been written to the stride.
Bytes Scattered(std::span<const std::byte> memory, const Stride& stride, const Bytes& bytes) {
  Bytes after(memory.begin(), memory.end());
  for (size_t i = 0; i < stride.count; ++i) {
    std::memcpy(&after[stride.start + i * stride.step], &bytes[i * stride.size], stride.size);
  }
  return after;
}

bool Holds(std::span<const std::byte> memory, const Bytes& bytes) {
  return std::memcmp(memory.data(), bytes.data(), bytes.size()) == 0;
}

Target Across(const Window& window, Stride stride) {
  stride.start += window.base;
  return window.exposure == Exposure::kRegion ? Target(window.opened, stride)
                                              : Target(window.owner, window.key, stride);
}

// The two of a pair have as many bytes, and are cut differently.
constexpr std::pair<Stride, Stride> kStridePairs[] = {
    {{3, 4, 9, 6}, {1, 3, 5, 8}},
    {{0, 100, 100, 30}, {7, 1500, 1501, 2}},
    {{5, 1000, 1024, 21}, {0, 21000, 0, 1}},
    {{64, 300001, 300007, 2}, {1, 2, 3, 300001}},
    {{0, 4096, 8192, 300}, {9, 1024, 1100, 1200}}};
constexpr size_t kStridedBytes = 3 * kMiB;

TEST_P(Conformance, StridesOnBothSidesOfAReadOrAWriteTouchOnlyTheirPieces) {
  const Region region = near_domain_.CreateRegion(kStridedBytes).OrThrow();
  Bytes heap(kStridedBytes);
  uint64_t seed = 0;
  for (const Exposure exposure : kExposures) {
    const Window window = Expose(exposure, kStridedBytes);
    for (const auto& [there, here] : kStridePairs) {
      for (const std::span<std::byte> whole : {std::span(heap), region.bytes()}) {
        SCOPED_TRACE(::testing::Message() << there.count << " pieces of " << exposure);
        const auto local = whole.first(EndOf(here) + 8);
        const auto remote = window.bytes.first(EndOf(there) + 8);
        Fill(local, ++seed);
        const Bytes written = Scattered(remote, there, Gather(local, here));
        ASSERT_OK(Outcome(a()->Write(Across(window, there), ConstStridedBuffer{local, here})));
        EXPECT_TRUE(Holds(remote, written));

        Fill(remote, ++seed);
        const Bytes read = Scattered(local, here, Gather(remote, there));
        ASSERT_OK(a()->Read(Across(window, there), StridedBuffer{local, here}));
        const Completion done = Next(a());
        ASSERT_OK(done.status);
        EXPECT_EQ(done.size, here.size * here.count);
        EXPECT_TRUE(Holds(local, read));
      }
    }
  }
}

TEST_P(Conformance, AStridedMessageFillsAStridedReceiveWhicheverComesFirst) {
  const Region near_region = near_domain_.CreateRegion(kStridedBytes).OrThrow();
  const Region far_region = far_domain_.CreateRegion(kStridedBytes).OrThrow();
  Bytes near_heap(kStridedBytes);
  Bytes far_heap(kStridedBytes);
  uint64_t seed = 0;
  for (const auto& [sent, taken] : kStridePairs) {
    for (const bool in_regions : {false, true}) {
      SCOPED_TRACE(sent.count);
      const auto from = (in_regions ? near_region.bytes() : near_heap).first(EndOf(sent));
      const auto into = (in_regions ? far_region.bytes() : far_heap).first(EndOf(taken) + 8);
      Fill(from, ++seed);
      const Bytes expected = Scattered(into, taken, Gather(from, sent));
      if (in_regions) b()->Receive(StridedBuffer{into, taken}).OrThrow();
      ASSERT_OK(a()->Send(to_b_, ConstStridedBuffer{from, sent}));
      if (!in_regions) {
        PollUntil([&] { return b()->Peek().ok(); });
        ASSERT_OK(b()->Receive(StridedBuffer{into, taken}));
      }
      const Completion done = Next(b());
      ASSERT_OK(done.status);
      EXPECT_EQ(done.size, sent.size * sent.count);
      EXPECT_TRUE(Holds(into, expected));
      ASSERT_OK(Next(a()).status);
    }
  }
}

TEST_P(Conformance, AStrideMayHaveMorePiecesThanAListAndASourceMayRepeatItself) {
  constexpr Stride kMany{.size = 3, .step = 5, .count = 2 * kMaxPieces + 1};
  constexpr Stride kRepeated{.start = 1, .size = 3, .step = 0, .count = kMany.count};
  const Bytes source = Pattern(4, 1);
  const Bytes repeated = Gather(source, kRepeated);
  for (const Exposure exposure : kExposures) {
    SCOPED_TRACE(exposure);
    const Window window = Expose(exposure, EndOf(kMany));
    const Bytes expected = Scattered(window.bytes, kMany, repeated);
    ASSERT_OK(Outcome(a()->Write(Across(window, kMany), ConstStridedBuffer{source, kRepeated})));
    EXPECT_TRUE(Holds(window.bytes, expected));
    Bytes read(repeated.size());
    ASSERT_OK(Outcome(a()->Read(Across(window, {5, 3, 0, kMany.count}), read)));
    EXPECT_TRUE(read == repeated);
    EXPECT_TRUE(window.MarginsAreIntact());
  }
}

TEST_P(Conformance, StridesServeInListsInjectsAndAtomics) {
  for (const Exposure exposure : kExposures) {
    SCOPED_TRACE(exposure);
    const Window window = Expose(exposure, 64);
    uint64_t words[] = {1, 2, 3, 4, 5, 6};
    const ConstStridedBuffer even_then_odd[] = {{words, {0, 8, 16, 3}}, {words, {8, 8, 16, 3}}};
    ASSERT_OK(Outcome(
        a()->Write(window.At(0), even_then_odd, {.inject = true, .report = Report::kAlways})));
    uint64_t before[4] = {};
    const StridedBuffer result{before, {8, 8, 16, 2}};
    ASSERT_OK(Outcome(a()->Atomic(Across(window, {0, 16, 32, 1}),
                                  {.operand = ConstStridedBuffer{words, {0, 8, 40, 2}}})));
    ASSERT_OK(Outcome(
        a()->Atomic(Across(window, {8, 8, 24, 2}), {.operand = {words, 16}, .result = result})));
    constexpr uint64_t kAfter[] = {2, 10, 5, 2, 6, 6, 0, 0};
    constexpr uint64_t kBefore[] = {0, 9, 0, 4};
    EXPECT_EQ(std::memcmp(window.bytes.data(), kAfter, sizeof kAfter), 0);
    EXPECT_EQ(std::memcmp(before, kBefore, sizeof kBefore), 0);
  }
}

TEST_P(Conformance, ABadStrideIsExplainedAndChangesNothing) {
  constexpr uint64_t kHalf = uint64_t{1} << 63;
  constexpr std::pair<Stride, const char*> kBad[] = {
      {{0, 0, 8, 2}, "is empty"},
      {{0, 8, 8, 0}, "is empty"},
      {{0, 8, 7, 2}, "overlap"},
      {{0, 4, kHalf, 4}, "larger than any"},
      {{0, kHalf + 8, 8, 2}, "larger than any"},
      {{UINT64_MAX - 9, 8, 8, 2}, "larger than any"}};
  constexpr ErrorCode kInvalid = ErrorCode::kInvalidArgument;
  Bytes bytes = Pattern(16, 1);
  const Bytes many = Pattern(kMiB, 1);
  for (const Exposure exposure : {Exposure::kRegion, Exposure::kGrant, Exposure::kOffsets}) {
    SCOPED_TRACE(exposure);
    const Window window = Expose(exposure, 2 * kMiB);
    for (const auto& [stride, words] : kBad) {
      EXPECT_TRUE(Fails(a()->Write(Across(window, stride), bytes), kInvalid, words));
      EXPECT_TRUE(Fails(a()->Read(window.At(0), StridedBuffer{bytes, stride}), kInvalid, words));
      EXPECT_TRUE(Fails(a()->Receive(StridedBuffer{bytes, stride}), kInvalid, words));
    }
    EXPECT_TRUE(Fails(a()->Write(Across(window, {0, 4, 8, 3}), bytes), kInvalid, "has 12 bytes"));
    EXPECT_TRUE(Fails(a()->Atomic(Across(window, {0, 2, 8, 8}), {.operand = bytes}), kInvalid,
                      "4 pieces at most"));
    EXPECT_TRUE(Fails(Outcome(a()->Atomic(Across(window, {0, 8, 12, 2}), {.operand = bytes})),
                      kInvalid, "aligned"));
    // Only the last byte of the last piece lies outside.
    EXPECT_TRUE(Fails(Outcome(a()->Write(Across(window, {kKiB + 1, kKiB, 2 * kKiB, kKiB}), many)),
                      ErrorCode::kOutOfRange));
    EXPECT_TRUE(IsZero(window.bytes) && window.MarginsAreIntact() && HasPattern(bytes, 1));
  }
  EXPECT_TRUE(Fails(a()->Send(to_b_, ConstStridedBuffer{bytes, {1, 4, 6, 3}}),
                    ErrorCode::kOutOfRange, "ends at byte 17"));
  EXPECT_TRUE(Fails(a()->Receive(StridedBuffer{bytes, {0, 4, 6, 3}}, {.min_free = 1}), kInvalid));
}

}  // namespace
}  // namespace weft::testing
