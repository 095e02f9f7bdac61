// Reads and writes, on every kind of target.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "tests/conformance/fixture.h"
#include "tests/support/seed.h"

namespace weft::testing {
namespace {

constexpr size_t kPage = 4096;

bool IsRegistration(Exposure exposure) { return exposure >= Exposure::kVirtualAddresses; }

TEST_P(Conformance, EverySizeIsWrittenAndReadOnEveryKindOfTarget) {
  const Region region = near_domain_.CreateRegion(17 * kMiB).OrThrow();
  Bytes heap(17 * kMiB);
  uint64_t seed = 0;
  for (const Exposure exposure : kExposures) {
    const Window window = Expose(exposure, 17 * kMiB);
    b().polling = IsRegistration(exposure);
    for (const size_t size : EdgeSizes()) {
      for (const std::span<std::byte> memory : {std::span(heap), region.bytes()}) {
        SCOPED_TRACE(::testing::Message() << size << " bytes of " << exposure);
        const auto local = memory.subspan(3, size);
        const size_t offset = window.bytes.size() - size;
        const auto remote = window.bytes.subspan(offset);
        window.bytes[offset - 1] = memory[3 + size] = std::byte{0x5a};
        for (const Operation operation : {Operation::kWrite, Operation::kRead}) {
          const bool writes = operation == Operation::kWrite;
          Fill(writes ? local : remote, ++seed);
          ASSERT_OK(writes ? a()->Write(window.At(offset), local, {.context = seed})
                           : a()->Read(window.At(offset), local, {.context = seed}));
          const Completion done = Next(a());
          ASSERT_OK(done.status);
          EXPECT_EQ(done.operation, operation);
          EXPECT_EQ(done.context, seed);
          EXPECT_EQ(done.size, size);
          EXPECT_TRUE(HasPattern(writes ? remote : local, seed));
        }
        EXPECT_EQ(window.bytes[offset - 1], std::byte{0x5a});
        EXPECT_EQ(memory[3 + size], std::byte{0x5a});
      }
    }
    EXPECT_TRUE(window.MarginsAreIntact());
  }
  EXPECT_TRUE(b().done.empty());
}

TEST_P(Conformance, AWriteWithDataIsReportedOnceItsBytesAreVisible) {
  uint64_t seed = 0;
  for (const Exposure exposure : kExposures) {
    const Window window = Expose(exposure, 2 * kMiB);
    for (const size_t size : {0, 1, 1024, 1025, 4096, 4097, 8192, 8193, 2 << 20}) {
      for (const bool inject : {false, true}) {
        SCOPED_TRACE(::testing::Message() << size << " bytes of " << exposure << ", " << inject);
        Bytes from = Pattern(size, ++seed);
        const Status call =
            a()->Write(window.At(0), from, window.Noticed({.data = ~seed, .inject = inject}));
        if (inject && size > kMaxInjectBytes) {
          EXPECT_TRUE(Fails(call, ErrorCode::kInvalidArgument, "inject"));
          continue;
        }
        ASSERT_OK(call);
        if (inject) Fill(from, 0);
        const Completion notice = Next(b());
        EXPECT_TRUE(HasPattern(window.bytes.first(size), seed));
        ASSERT_OK(notice.status);
        EXPECT_EQ(notice.operation, Operation::kRemoteWrite);
        EXPECT_TRUE(notice.has_data);
        EXPECT_EQ(notice.data, ~seed);
        EXPECT_EQ(notice.size, size);
        EXPECT_EQ(notice.peer, Resolve(b(), a()));
        if (!inject) Next(a()).status.OrThrow();
      }
    }
  }
  Settle();
  EXPECT_TRUE(a().done.empty() && b().done.empty());
}

TEST_P(Conformance, AReadWithDataTellsTheOwnerOnceThatItMayReuseTheBytes) {
  uint64_t seed = 0;
  for (const Exposure exposure : kExposures) {
    const Window window = Expose(exposure, 3 * kMiB);
    for (const size_t size : {0, 1, 4096, 4097, 3 << 20}) {
      SCOPED_TRACE(::testing::Message() << size << " bytes of " << exposure);
      Fill(window.bytes.first(size), ++seed);
      Bytes into(size);
      ASSERT_OK(a()->Read(window.At(0), into, window.Noticed({.data = ~seed})));
      const Completion notice = Next(b());
      Fill(window.bytes.first(size), 0);
      ASSERT_OK(notice.status);
      EXPECT_EQ(notice.operation, Operation::kRemoteRead);
      EXPECT_TRUE(notice.has_data);
      EXPECT_EQ(notice.data, ~seed);
      EXPECT_EQ(notice.size, size);
      EXPECT_EQ(notice.peer, Resolve(b(), a()));
      ASSERT_OK(Next(a()).status);
      EXPECT_TRUE(HasPattern(into, seed));
    }
    Bytes into(8);
    const Status beyond = a()->Read(window.At(3 * kMiB - 7), into, window.Noticed({.data = 1}));
    EXPECT_TRUE(Fails(Outcome(beyond), ErrorCode::kOutOfRange));
  }
  Settle();
  EXPECT_TRUE(a().done.empty() && b().done.empty());
}

TEST_P(Conformance, TheNotificationsOfReadsGoToTheirOwnQueueAndPushBackWhenItIsFull) {
  Party& owner = Join(far_domain_, {.own_queue = false});
  const Window window = Expose(owner, a(), Exposure::kOffsets, 8);
  Bytes into(8);
  const auto read = [&] { return Outcome(a()->Read(window.At(0), into, {.data = 7})); };
  EXPECT_TRUE(Fails(read(), ErrorCode::kInvalidArgument, "remote_read"));
  CompletionQueue reads = far_domain_.CreateQueue({.size = 2}).OrThrow();
  ASSERT_OK(owner->Bind(reads, Classes::kRemoteRead));
  ASSERT_OK(read());
  ASSERT_OK(read());
  EXPECT_TRUE(Fails(read(), ErrorCode::kTryAgain, "notifications"));
  EXPECT_EQ(Next(reads).data, 7);
  PollUntil([&] { return read().ok(); });
}

TEST_P(Conformance, NoBytesWithANullBufferCompleteCountAndCarryData) {
  CompletionCounter here = near_domain_.CreateCounter().OrThrow();
  CompletionCounter there = far_domain_.CreateCounter().OrThrow();
  ASSERT_OK(a()->Bind(here, Classes::kAll));
  ASSERT_OK(b()->Bind(there, Classes::kAll));
  uint64_t count = 0;
  const auto expect_one = [&](const Status& call, std::optional<uint64_t> data, bool entry) {
    ASSERT_OK(Outcome(call));
    ++count;
    PollUntil([&] { return there.Read() >= count; });
    EXPECT_EQ(here.Read(), count);
    EXPECT_EQ(there.Read(), count);
    if (!entry) return;
    const Completion done = Next(b());
    EXPECT_EQ(done.has_data ? std::optional(done.data) : std::nullopt, data);
  };
  for (const std::optional<uint64_t> data : {std::optional<uint64_t>(), {0}, {UINT64_MAX}}) {
    ASSERT_OK(b()->Receive({nullptr, 0}));
    expect_one(a()->Send(to_b_, {nullptr, 0}, {.data = data}), data, true);
    for (const Exposure exposure : kExposures) {
      SCOPED_TRACE(exposure);
      const Window window = Expose(exposure, 8);
      expect_one(a()->Write(window.At(0), {nullptr, 0}, window.Noticed({.data = data})), data,
                 data.has_value());
      expect_one(a()->Read(window.At(8), {nullptr, 0}, window.Noticed()), {}, false);
    }
  }
  Settle();
  EXPECT_TRUE(a().done.empty() && b().done.empty());
}

// Lengths that add up to `size`, some of them 0.
std::vector<size_t> Cut(size_t size, size_t pieces, std::mt19937_64& random) {
  std::vector<size_t> ends(pieces, size);
  for (size_t i = 1; i < pieces; ++i) ends[i] = i % 7 == 3 ? ends[i - 1] : random() % (size + 1);
  std::ranges::sort(ends);
  std::adjacent_difference(ends.begin(), ends.end(), ends.begin());
  return ends;
}

TEST_P(Conformance, VectorsOnBothSidesNeedNotBeCutAlike) {
  std::mt19937_64 random(Seed());
  for (const Exposure exposure : kExposures) {
    const Window window = Expose(exposure, kMiB);
    for (const size_t size : {0, 40, 1000, 4096, 4097, 700000}) {
      for (const size_t count : {1, 4, 127, 128, 129, 300}) {
        SCOPED_TRACE(::testing::Message() << size << " bytes in " << count << " of " << exposure);
        const Bytes source = Pattern(size, random());
        Bytes expected(window.bytes.begin(), window.bytes.end());
        std::vector<RemoteRange> ranges;
        size_t taken = 0;
        for (const size_t length : Cut(size, count, random)) {
          const size_t offset = kMiB - taken - length - ranges.size();
          ranges.push_back(window.Range(offset, length));
          std::copy_n(source.begin() + taken, length, expected.begin() + offset);
          taken += length;
        }
        Bytes read(size);
        std::vector<ConstBuffer> from;
        std::vector<Buffer> into;
        taken = 0;
        for (const size_t length : Cut(size, 1 + random() % 9, random)) {
          from.emplace_back(source.data() + taken, length);
          into.emplace_back(read.data() + taken, length);
          taken += length;
        }
        ASSERT_OK(Outcome(a()->Write(window.Over(ranges), from)));
        EXPECT_EQ(std::memcmp(window.bytes.data(), expected.data(), kMiB), 0);
        ASSERT_OK(a()->Read(window.Over(ranges), into));
        // The call has copied the list.
        std::ranges::fill(ranges, RemoteRange());
        ASSERT_OK(Next(a()).status);
        EXPECT_TRUE(read == source);
      }
    }
  }
}

TEST_P(Conformance, OneListMayNameSeveralKeys) {
  for (const Exposure exposure : kKeyedExposures) {
    const Window first = Expose(exposure, kMiB);
    const Window second = Expose(exposure, kMiB);
    for (const size_t half : {size_t{8}, kMiB}) {
      const Bytes source = Pattern(2 * half, half);
      const RemoteRange ranges[] = {second.Range(0, half), first.Range(0, half)};
      ASSERT_OK(Outcome(a()->Write({to_b_, ranges}, source)));
      EXPECT_EQ(std::memcmp(second.bytes.data(), source.data(), half), 0);
      EXPECT_EQ(std::memcmp(first.bytes.data(), &source[half], half), 0);
    }
  }
}

// Pieces of 1 to 13 bytes with gaps, in a random order. Few neighbours are alike enough to merge.
std::vector<std::span<std::byte>> OddPieces(std::span<std::byte> memory, std::mt19937_64& random) {
  std::vector<std::span<std::byte>> pieces;
  for (size_t i = 0; i < memory.size() / 16; ++i) {
    pieces.push_back(memory.subspan(16 * i, 1 + i % 13));
  }
  std::ranges::shuffle(pieces, random);
  return pieces;
}

Bytes Joined(const std::vector<std::span<std::byte>>& pieces) {
  Bytes bytes;
  for (const auto piece : pieces) bytes.insert(bytes.end(), piece.begin(), piece.end());
  return bytes;
}

TEST_P(Conformance, TheLongestListsOfOddSizesMayBeOnBothSidesAndBeCancelled) {
  std::mt19937_64 random(Seed());
  const Region region = near_domain_.CreateRegion(16 * kMaxPieces).OrThrow();
  const auto here = OddPieces(region.bytes(), random);
  const std::vector<Buffer> into(here.begin(), here.end());
  const std::vector<ConstBuffer> from(here.begin(), here.end());
  for (const Exposure exposure : {Exposure::kRegion, Exposure::kGrant, Exposure::kOffsets}) {
    SCOPED_TRACE(exposure);
    const Window window = Expose(exposure, 16 * kMaxPieces);
    const auto there = OddPieces(window.bytes, random);
    std::vector<RemoteRange> ranges;
    ranges.reserve(there.size());
    for (const auto piece : there) {
      ranges.push_back(window.Range(piece.data() - window.bytes.data(), piece.size()));
    }
    ASSERT_OK(a()->Read(window.Over(ranges), into, {.context = 1}));
    const bool cancelled = a()->Cancel(1).ok();
    EXPECT_EQ(Next(a()).status.code(), cancelled ? ErrorCode::kCancelled : ErrorCode::kOk);

    Fill(region.bytes(), random());
    ASSERT_OK(Outcome(a()->Write(window.Over(ranges), from)));
    EXPECT_TRUE(Joined(there) == Joined(here));
    Fill(window.bytes, random());
    ASSERT_OK(Outcome(a()->Read(window.Over(ranges), into)));
    EXPECT_TRUE(Joined(here) == Joined(there));
  }
}

TEST_P(Conformance, AListMayAlternateBetweenKeysAndBetweenKindsOfLocalMemory) {
  constexpr size_t kPieces = 999;
  constexpr size_t kSize = 700;
  const Region regions[] = {near_domain_.CreateRegion(kMiB).OrThrow(),
                            near_domain_.CreateRegion(kMiB).OrThrow()};
  Bytes heap(kMiB);
  const std::span<std::byte> memories[] = {regions[0].bytes(), heap, regions[1].bytes()};
  for (const Exposure exposure : kKeyedExposures) {
    SCOPED_TRACE(exposure);
    const Window windows[] = {Expose(exposure, kMiB), Expose(exposure, kMiB)};
    std::vector<std::span<std::byte>> here;
    std::vector<std::span<std::byte>> there;
    std::vector<RemoteRange> ranges;
    for (size_t i = 0; i < kPieces; ++i) {
      const size_t offset = i * 7 % kPieces * kKiB;
      here.push_back(memories[i % 3].subspan(i * kKiB, kSize));
      there.push_back(windows[i % 2].bytes.subspan(offset, kSize));
      ranges.push_back(windows[i % 2].Range(offset, kSize));
      Fill(here.back(), i);
    }
    const std::vector<ConstBuffer> from(here.begin(), here.end());
    ASSERT_OK(Outcome(a()->Write({to_b_, ranges}, from)));
    EXPECT_TRUE(Joined(there) == Joined(here));
    for (const Window& window : windows) Fill(window.bytes, window.key);
    const std::vector<Buffer> into(here.begin(), here.end());
    ASSERT_OK(Outcome(a()->Read({to_b_, ranges}, into)));
    EXPECT_TRUE(Joined(here) == Joined(there));
  }
}

TEST_P(Conformance, ThousandsOfScatteredPagesGoInOneCallWithOneNotification) {
  constexpr size_t kPages = 3000;
  std::mt19937_64 random(Seed());
  CompletionCounter noticed = far_domain_.CreateCounter().OrThrow();
  ASSERT_OK(b()->Bind(noticed, Classes::kRemoteWrite));
  const Region region = near_domain_.CreateRegion(kPages * kPage).OrThrow();
  Bytes heap(kPages * kPage);
  std::vector<size_t> places(2 * kPages);
  std::iota(places.begin(), places.end(), 0);
  uint64_t writes = 0;
  for (const Exposure exposure : kExposures) {
    const Window window = Expose(exposure, places.size() * kPage);
    for (const std::span<std::byte> memory : {std::span(heap), region.bytes()}) {
      SCOPED_TRACE(exposure);
      std::ranges::shuffle(places, random);
      const uint64_t seed = ++writes * kPages;
      std::vector<RemoteRange> ranges;
      std::vector<ConstBuffer> from;
      for (size_t i = 0; i < kPages; ++i) {
        const auto page = memory.subspan(i * 7 % kPages * kPage, kPage);
        Fill(page, seed + i);
        from.emplace_back(page);
        ranges.push_back(window.Range(places[i] * kPage, kPage));
      }
      ASSERT_OK(a()->Write(window.Over(ranges), from, window.Noticed({.data = seed})));
      const Completion notice = Next(b());
      for (size_t i = kPages; i-- > 0;) {
        ASSERT_TRUE(HasPattern(window.bytes.subspan(places[i] * kPage, kPage), seed + i)) << i;
      }
      EXPECT_EQ(notice.data, seed);
      EXPECT_EQ(notice.size, kPages * kPage);
      ASSERT_OK(Next(a()).status);

      ASSERT_OK(Outcome(a()->Read(window.Over(ranges), memory)));
      for (size_t i = 0; i < kPages; ++i) {
        ASSERT_TRUE(HasPattern(memory.subspan(i * kPage, kPage), seed + i)) << i;
      }
      EXPECT_EQ(noticed.Read(), writes);
      EXPECT_TRUE(a().done.empty() && b().done.empty());
    }
  }
}

TEST_P(Conformance, ANotificationAfter1To65WritesFiresOnceAfterEveryByte) {
  constexpr size_t kSlot = 20000;
  constexpr size_t kSizes[] = {kSlot, 8, 1500, 5000};
  // Only a write this long is cut into RDMA reads that take different rails.
  constexpr size_t kLong = 2 * kMiB + 1;
  Bytes source(64 * kSlot + kLong);
  uint64_t seed = 0;
  const std::vector<int> rails =
      GetParam() == Path::kEfaModel ? std::vector{4, 2, 1} : std::vector{4};
  for (const int count : rails) {
    if (count != 4) Rebuild({"WEFT_EFA_MODEL_DEVICES=" + std::to_string(count)});
    const Window windows[] = {Expose(Exposure::kRegion, source.size()),
                              Expose(Exposure::kGrant, source.size()),
                              Expose(Exposure::kOffsets, source.size())};
    for (size_t writes = 1; writes <= 65; ++writes) {
      const Window& window = windows[writes % 3];
      SCOPED_TRACE(::testing::Message() << writes << " writes to " << window.exposure);
      const auto size = [&](size_t i) {
        return i + 1 == writes && writes % 8 == 1 ? kLong : kSizes[i % 4];
      };
      for (size_t i = 0; i < writes; ++i) {
        const std::span piece(&source[i * kSlot], size(i));
        Fill(piece, ++seed);
        ASSERT_OK(a()->Write(window.At(i * kSlot), piece, {.report = Report::kNever}));
      }
      ASSERT_OK(a()->Write(window.At(0), {}, window.Noticed({.data = writes, .fence = true})));
      ASSERT_EQ(Next(b()).data, writes);
      for (size_t i = 0; i < writes; ++i) {
        ASSERT_EQ(std::memcmp(&window.bytes[i * kSlot], &source[i * kSlot], size(i)), 0) << i;
      }
      ASSERT_OK(Next(a()).status);
    }
    Settle();
    EXPECT_TRUE(a().done.empty() && b().done.empty());
    if (GetParam() != Path::kEfaModel || EfaInstance() == "c5n") continue;  // It cannot read.
    // Ordinary memory is read on the two devices that may carry its endpoint's messages.
    int rails_used = 0;
    for (int rail = 0; rail < count; ++rail) {
      const std::string device = "rdmap" + std::to_string(79 + rail) + "s0";
      rails_used += far().Metric("weft_rail_reads_total", {device}) > 0 ? 1 : 0;
    }
    EXPECT_GE(rails_used, std::min(count, 2));
  }
}

TEST_P(Conformance, PeersMayAccessEachOtherAtOnceAndThemselves) {
  const Bytes source = Pattern(3 * kMiB, 4);
  Bytes here(2 * source.size());
  const Registration registration = near_domain_.Register(here, {.key = 1}).OrThrow();
  const Window there = Expose(Exposure::kOffsets, source.size());
  const Peer self = Resolve(a(), a());
  ASSERT_OK(a()->Write(there.At(0), source));
  ASSERT_OK(b()->Write({Resolve(b(), a()), 1, 0}, source));
  ASSERT_OK(a()->Write({self, 1, source.size()}, source));
  for (Party* party : {a_, a_, b_}) ASSERT_OK(Next(*party).status);
  EXPECT_TRUE(HasPattern(there.bytes, 4));
  for (const size_t offset : {size_t{0}, source.size()}) {
    Bytes read(source.size());
    ASSERT_OK(Outcome(a()->Read({self, 1, offset}, read)));
    EXPECT_TRUE(HasPattern(read, 4));
  }

  const Region region = near_domain_.CreateRegion(8).OrThrow();
  const uint64_t grant = a()->Grant(region, {.access = Access::kReadWrite}).OrThrow();
  ASSERT_OK(Outcome(a()->Atomic({self, grant, 0}, {.operand = {source.data(), 8}})));
  EXPECT_TRUE(HasPattern(region.bytes(), 4));
}

TEST_P(Conformance, MoreRequestsThanAPeerMayLeaveUnansweredAllComplete) {
  constexpr size_t kCount = 3000;
  Party& eager = Join(near_domain_, {.send_queue_size = kCount});
  for (const Exposure exposure : kExposures) {
    const Window window = Expose(b(), eager, exposure, 8 * kCount);
    Fill(window.bytes, 5);
    Bytes into(window.bytes.size());
    for (size_t at = 0; at < into.size(); at += 8)
      ASSERT_OK(eager->Read(window.At(at), {&into[at], 8}));
    for (size_t i = 0; i < kCount; ++i) ASSERT_OK(Next(eager).status);
    EXPECT_TRUE(HasPattern(into, 5));
  }
}

TEST_P(Conformance, MalformedAccessesAreRefusedAtTheCall) {
  Bytes bytes(16);
  const std::vector<ConstBuffer> too_many(kMaxPieces + 1);
  for (const Exposure exposure : kExposures) {
    SCOPED_TRACE(exposure);
    const Window window = Expose(exposure, 64);
    const RemoteRange shorter[] = {window.Range(0, 8), window.Range(8, 7)};
    const RemoteRange wrapping[] = {window.Range(0, UINT64_MAX), window.Range(0, 17)};
    for (const Status& call :
         {a()->Write(window.Over(shorter), bytes), a()->Read(window.Over(shorter), bytes),
          a()->Write(window.At(0), {nullptr, 1}), a()->Write(window.At(0), too_many),
          a()->Read(window.At(0), bytes, {.inject = true}),
          a()->Write({kAnyPeer, window.key, 0}, bytes)}) {
      EXPECT_TRUE(Fails(call, ErrorCode::kInvalidArgument));
    }
    EXPECT_FALSE(a()->Write(window.Over(wrapping), bytes).ok());
    EXPECT_OK(Outcome(a()->Write(window.At(0), bytes)));
  }
  const Window region = Expose(Exposure::kRegion, 64);
  EXPECT_TRUE(
      Fails(a()->Write(region.At(0), bytes, {.data = 1}), ErrorCode::kInvalidArgument, "notify"));
  EXPECT_TRUE(
      Fails(a()->Read(region.At(0), bytes, {.data = 1}), ErrorCode::kInvalidArgument, "notify"));
  EXPECT_EQ(Errors(a(), ErrorCode::kInvalidArgument) + Errors(a(), ErrorCode::kOutOfRange), 30);
}

}  // namespace
}  // namespace weft::testing
