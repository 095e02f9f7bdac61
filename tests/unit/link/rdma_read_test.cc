#include <poll.h>

#include <numeric>

#include "dataplane/link/rdma/rail_health.h"
#include "dataplane/link/rdma/rdma_reader.h"
#include "tests/unit/link/efa_fixture.h"

namespace weft::testing {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Kind = RailEvent::Kind;
using std::chrono::milliseconds;

constexpr size_t kSize = 6 * kMiB;
constexpr uint32_t kPieceSize = 64 * kKiB;
constexpr uint32_t kReader = 0;
constexpr uint32_t kSource = 1;

struct Host {
  MutableBytes bytes() const { return std::as_writable_bytes(std::span(*words)); }

  RdmaDevices devices;
  std::shared_ptr<RdmaFabric> fabric;
  std::shared_ptr<ReadPeer> peer;
  std::shared_ptr<std::vector<uint64_t>> words =
      std::make_shared<std::vector<uint64_t>>(kSize / sizeof(uint64_t));
  std::shared_ptr<const RdmaRegistration> memory;
};

EfaProfile Rails(int count) { return {{"DEVICES", std::to_string(count)}}; }

// Every wait here sleeps on the reader's descriptor, so a lost wake-up fails the test.
class ReadTest : public EfaTest, public ReadHandler {
 protected:
  void Open(const EfaProfile& reader, const EfaProfile& source) {
    reader_.devices = Discover(reader).devices;
    source_.devices = Discover(source).devices;
    for (Host* host : {&reader_, &source_}) {
      host->fabric = RdmaFabric::Open(host->devices, {}).OrThrow();
    }
    rdma_reader_ = RdmaReader::Create(reader_.devices, options_, *this).OrThrow();
  }

  void Connect(const EfaProfile& reader, const EfaProfile& source) {
    Open(reader, source);
    reader_.peer = reader_.fabric->ConnectRails(source_.fabric->DescribeRails()).OrThrow();
    source_.peer = source_.fabric->ConnectRails(reader_.fabric->DescribeRails()).OrThrow();
    std::iota(source_.words->begin(), source_.words->end(), seed_ << 24 | 1);
    reader_.memory =
        reader_.fabric->Register(reader_.bytes(), {.read_into = true}, reader_.words).OrThrow();
    source_.memory =
        source_.fabric->Register(source_.bytes(), {.remote_read = true}, source_.words).OrThrow();
  }

  // The cookie is the number of reads started before.
  ReadId Start(const ReadableRange& range, uint64_t offset = 0) {
    return rdma_reader_->Start({reader_.peer, range, reader_.memory, offset, started_++}).OrThrow();
  }
  ReadableRange Whole() const { return source_.memory->Describe(0, kSize).value(); }

  static void Await(RdmaReader& reader, const std::function<bool()>& done) {
    RunUntil(
        [&] {
          if (reader.Poll(Now()) != 0 || !reader.PrepareToSleep()) return;
          pollfd wait{.fd = reader.wait_descriptor(), .events = POLLIN};
          if (poll(&wait, 1, 30'000) != 1) throw std::runtime_error("overslept");
        },
        done);
  }
  // How the last read ended.
  ErrorCode Finish() {
    Await(*rdma_reader_, [&] { return ends_.size() == started_; });
    return ends_.at(started_ - 1);
  }

  ErrorCode Copy() {
    std::ranges::fill(*reader_.words, 0);
    progress_ = 0;
    Start(Whole());
    const ErrorCode error = Finish();
    if (error == ErrorCode::kOk) {
      EXPECT_TRUE(*reader_.words == *source_.words);
      EXPECT_EQ(progress_, kSize);
    }
    return error;
  }

  void OnReadProgress(uint64_t /*cookie*/, uint64_t bytes) override { progress_ += bytes; }
  void OnReadDone(uint64_t cookie, ErrorCode error) override {
    EXPECT_TRUE(ends_.emplace(cookie, error).second) << "read " << cookie << " ended twice";
  }
  void OnRailEvent(const RailEvent& event) override {
    events_.push_back(event.kind);
    causes_ += MessageOf(event.cause);
  }

  RdmaReaderOptions options_{.piece_size = kPieceSize, .path_rest = milliseconds(50)};
  Host reader_;
  Host source_;
  std::unique_ptr<RdmaReader> rdma_reader_;
  uint64_t started_ = 0;
  uint64_t progress_ = 0;
  std::map<uint64_t, ErrorCode> ends_;
  std::vector<Kind> events_;
  std::string causes_;
};

// The test makes up the pieces and their outcomes, so no device reads anything.
TEST_F(ReadTest, RailHealthCountsPiecesThatFailedTogetherAsOneSetback) {
  constexpr uint32_t kPeerStoppedAnswering = 13;
  Connect(Rails(1), Rails(1));
  const ReadPollerPool pollers;
  RailHealth health(options_, pollers);
  ReadPath& path = reader_.peer->paths.front();
  Read read{.request = {.peer = reader_.peer}};
  ReadPiece piece{.read = &read, .path = &path, .rail = path.rail};
  piece.error = {IBV_WC_GENERAL_ERR, kPeerStoppedAnswering};
  const Instant now = Now();
  for (int i = 0; i < 2; ++i) EXPECT_EQ(health.OnFailed(now, piece), RailHealth::Remedy::kRepeat);
  EXPECT_EQ(path.rests_until, now + options_.path_rest);
  piece.path_epoch = path.epoch;
  health.OnArrived(piece);
  std::vector<Kind> kinds;
  for (const auto& pending : health.TakeEvents()) kinds.push_back(pending.event.kind);
  EXPECT_THAT(kinds, ::testing::ElementsAre(Kind::kPathDown, Kind::kPathUp));
}

// The reader's rails, the source's rails, and pollers.
class StripingTest : public ReadTest,
                     public ::testing::WithParamInterface<std::tuple<int, int, int>> {};

INSTANTIATE_TEST_SUITE_P(Shapes, StripingTest,
                         ::testing::Values(std::tuple(1, 1, 1), std::tuple(1, 4, 2),
                                           std::tuple(4, 1, 1), std::tuple(4, 3, 3),
                                           std::tuple(32, 4, 1), std::tuple(32, 32, 5)));

TEST_P(StripingTest, SpreadsEvenlyAtBothEnds) {
  const auto [ours, theirs, pollers] = GetParam();
  options_.pollers = pollers;
  options_.pieces_per_rail = 256;  // All is posted at once, so timing cannot skew the shares.
  Connect(Rails(ours), Rails(theirs));
  ASSERT_EQ(Copy(), ErrorCode::kOk);
  for (int i = 0; i < ours; ++i) {
    EXPECT_EQ(Count(kReader, i, "rdma_read_bytes"), kSize / ours);
    EXPECT_EQ(reader_.devices[i]->counters().read_bytes.Get(), kSize / ours);
  }
  for (int i = 0; i < theirs; ++i) {
    EXPECT_EQ(Count(kSource, i, "rdma_read_resp_bytes"), kSize / theirs);
  }
  EXPECT_THAT(events_, IsEmpty());
}

// With the home poller alone, and with two more.
class PollersTest : public ReadTest, public ::testing::WithParamInterface<int> {
 protected:
  PollersTest() {
    options_.pollers = GetParam();
    options_.spin = Duration::zero();
  }
};
INSTANTIATE_TEST_SUITE_P(Pollers, PollersTest, ::testing::Values(1, 3));

TEST_P(PollersTest, ReadsWithoutCompletionEvents) {
  Connect({{"CQ_EVENTS", "0"}, {"DEVICES", "2"}}, Rails(2));
  EXPECT_EQ(Copy(), ErrorCode::kOk);
}

TEST_P(PollersTest, GoesOnWhenRailsFailAndUsesThemAgain) {
  Connect(Rails(4), Rails(4));
  control_.Fail({kReader, 1}, 200 * kKiB);
  control_.Fail({kSource, 2}, 200 * kKiB);
  ASSERT_EQ(Copy(), ErrorCode::kOk);
  EXPECT_EQ(events_, std::vector(2, Kind::kPathDown));
  const RailCounters& failed = reader_.devices[1]->counters();
  EXPECT_GT(failed.reads_moved.Get(), 0);
  EXPECT_EQ(failed.down.Get(), 1);

  control_.Restore({kReader, 1});
  control_.Restore({kSource, 2});
  RunUntil([&] { ASSERT_EQ(Copy(), ErrorCode::kOk); },
           [&] { return std::ranges::count(events_, Kind::kPathUp) == 2; });
  EXPECT_EQ(failed.down.Get(), 0);
}

TEST_P(PollersTest, FailsWhenNoRailWorks) {
  options_.path_rest = milliseconds(1);  // Less than a failure takes, so some path is always due.
  Connect(Rails(2), Rails(3));
  for (uint32_t i = 0; i < 3; ++i) control_.Fail({kSource, i}, kMiB);
  EXPECT_EQ(Copy(), ErrorCode::kPeerUnreachable);
  EXPECT_EQ(Copy(), ErrorCode::kPeerUnreachable);
  control_.Restore({kSource, 0});
  RunUntil([] {}, [&] { return Copy() == ErrorCode::kOk; });
}

TEST_P(PollersTest, RebuildsItsOnlyQueuePairInMidRead) {
  Connect(Rails(1), Rails(1));
  const uint32_t qkey = reader_.fabric->DescribeRails()[0].qkey;
  Start(Whole());
  Await(*rdma_reader_, [&] { return progress_ != 0; });
  control_.KillQps({kReader, 0});
  ASSERT_EQ(Finish(), ErrorCode::kOk);
  EXPECT_TRUE(*reader_.words == *source_.words);
  EXPECT_EQ(events_, (std::vector{Kind::kRailFailed, Kind::kRailRebuilt}));
  EXPECT_NE(reader_.fabric->DescribeRails()[0].qkey, qkey);
}

TEST_P(PollersTest, RebuildsARailThatCompletesNothing) {
  options_.stall_timeout = milliseconds(300);
  options_.path_rest = std::chrono::hours(1);
  Connect({{"DEVICES", "2"}, {"TIMEOUT_MS", "1000000"}}, Rails(2));
  control_.Fail({kReader, 0});
  EXPECT_EQ(Copy(), ErrorCode::kOk);
  EXPECT_THAT(causes_, HasSubstr("stopped completing"));
}

TEST_P(PollersTest, NothingIsWrittenAfterACancelIsReported) {
  Connect({{"DEVICES", "4"}, {"REORDER_US", "2000"}}, Rails(4));
  options_.pieces_per_rail = 2;
  rdma_reader_ = RdmaReader::Create(reader_.devices, options_, *this).OrThrow();
  const ReadId id = Start(*source_.memory->Describe(0, kSize - 8));
  Await(*rdma_reader_, [&] { return progress_ != 0; });
  rdma_reader_->Cancel(id);
  ASSERT_EQ(Finish(), ErrorCode::kCancelled);
  rdma_reader_->Cancel(id);

  std::ranges::fill(*reader_.words, 0);
  for (int i = 0; i < 16; ++i) {
    Start(*source_.memory->Describe(0, 8), kSize - 8);
    ASSERT_EQ(Finish(), ErrorCode::kOk);
  }
  EXPECT_EQ(std::ranges::count(*reader_.words, 0), reader_.words->size() - 1);
}

TEST_P(PollersTest, EveryReadEndsOnceUnderRandomFaults) {
  options_.path_rest = milliseconds(1);
  Connect({{"DEVICES", "4"}, {"ERROR_PPM", "20000"}}, Rails(4));
  std::mt19937_64 random(seed_);
  constexpr size_t kReads = 64;
  constexpr size_t kEach = kSize / kReads;
  for (int round = 0; round < 8; ++round) {
    std::ranges::fill(*reader_.words, 0);
    std::vector<ReadId> ids(kReads);
    for (size_t i = 0; i < kReads; ++i) {
      ids[i] = Start(*source_.memory->Describe(i * kEach, kEach), i * kEach);
    }
    for (int fault = 0; fault < 8; ++fault) {
      rdma_reader_->Poll(Now());
      rdma_reader_->Cancel(ids[random() % kReads]);
    }
    control_.KillQps({kReader, static_cast<uint32_t>(random() % 4)});
    Finish();
    for (size_t i = 0; i < kReads; ++i) {
      if (ends_.at(started_ - kReads + i) != ErrorCode::kOk) continue;
      EXPECT_EQ(std::memcmp(&reader_.bytes()[i * kEach], &source_.bytes()[i * kEach], kEach), 0);
    }
  }
  EXPECT_GT(progress_, kSize);
}

TEST_P(PollersTest, HoldsItsDestinationUntilTheDeviceHasLetGo) {
  Connect({{"TIMEOUT_MS", "1000000"}}, Rails(1));
  control_.Fail({kSource, 0});
  Start(Whole());
  rdma_reader_->Poll(Now());
  const std::weak_ptr<const void> destination = std::exchange(reader_.words, nullptr);
  reader_.memory.reset();
  AwaitRdmaCleanup();
  EXPECT_FALSE(destination.expired());
  rdma_reader_.reset();
  AwaitRdmaCleanup();
  EXPECT_TRUE(destination.expired());
  EXPECT_THAT(ends_, IsEmpty());
}

struct ReadError {
  uint32_t vendor_code;
  ErrorCode end;
  std::optional<Kind> event;
};
void PrintTo(const ReadError& error, std::ostream* out) { *out << error.vendor_code; }

class ReadErrorTest : public ReadTest, public ::testing::WithParamInterface<ReadError> {};

constexpr ReadError kReadErrors[] = {{1, ErrorCode::kOk, Kind::kRailFailed},
                                     {2, ErrorCode::kOk, Kind::kRailFailed},
                                     {3, ErrorCode::kInternal, Kind::kReadRefused},
                                     {4, ErrorCode::kInternal, Kind::kReadRefused},
                                     {5, ErrorCode::kInternal, Kind::kReadRefused},
                                     {6, ErrorCode::kInternal, Kind::kReadRefused},
                                     {7, ErrorCode::kInvalidKey},
                                     {8, ErrorCode::kOk, Kind::kPathDown},
                                     {9, ErrorCode::kOk, Kind::kPathDown},
                                     {10, ErrorCode::kOk},
                                     {11, ErrorCode::kProtocolError, Kind::kPeerFailed},
                                     {12, ErrorCode::kProtocolError, Kind::kPeerFailed},
                                     {13, ErrorCode::kOk, Kind::kPathDown},
                                     {14, ErrorCode::kOk},
                                     {15, ErrorCode::kOk, Kind::kPathDown},
                                     {18, ErrorCode::kProtocolError, Kind::kPeerFailed},
                                     {77, ErrorCode::kProtocolError, Kind::kPeerFailed}};
INSTANTIATE_TEST_SUITE_P(Vendor, ReadErrorTest, ::testing::ValuesIn(kReadErrors));

TEST_P(ReadErrorTest, HasItsEffect) {
  const ReadError& error = GetParam();
  Connect(Rails(2), Rails(2));
  control_.InjectError({kReader, 0}, error.vendor_code);
  EXPECT_EQ(Copy(), error.end);
  if (error.event) {
    EXPECT_THAT(events_, Contains(*error.event));
  } else {
    EXPECT_THAT(events_, IsEmpty());
  }
  const bool peer_failed = error.event == Kind::kPeerFailed;
  EXPECT_EQ(Copy(), peer_failed ? ErrorCode::kProtocolError : ErrorCode::kOk);
}

TEST_F(ReadTest, GivesUpOnAReadThatKeepsBreakingTheQueuePair) {
  Connect(Rails(1), Rails(1));
  control_.InjectError({kReader, 0}, 2, 1'000'000);
  Start(*source_.memory->Describe(0, 8));
  EXPECT_EQ(Finish(), ErrorCode::kInternal);
}

TEST_F(ReadTest, WaitsForTheSourceToFinishItsHandshake) {
  options_.path_rest = std::chrono::hours(1);
  Open(Rails(1), Rails(1));
  reader_.peer = reader_.fabric->ConnectRails(source_.fabric->DescribeRails()).OrThrow();
  reader_.memory = reader_.fabric->Register(reader_.bytes(), {true}, reader_.words).OrThrow();
  source_.memory =
      source_.fabric->Register(source_.bytes(), {false, true}, source_.words).OrThrow();
  Start(Whole());
  Await(*rdma_reader_, [&] { return reader_.devices[0]->counters().errors[14].Get() > 10; });
  source_.peer = source_.fabric->ConnectRails(reader_.fabric->DescribeRails()).OrThrow();
  EXPECT_EQ(Finish(), ErrorCode::kOk);
}

TEST_F(ReadTest, FollowsASourceThatRebuildsAnIdleQueuePair) {
  options_.path_rest = std::chrono::hours(1);
  Connect(Rails(1), Rails(1));
  control_.KillQps({kSource, 0});
  EXPECT_EQ(Copy(), ErrorCode::kPeerUnreachable);

  const auto theirs = RdmaReader::Create(source_.devices, options_, *this).OrThrow();
  theirs->CheckRails(source_.fabric);
  Await(*theirs, [&] { return events_.back() == Kind::kRailRebuilt; });
  EXPECT_FALSE(rdma_reader_->UpdatePeer(*reader_.peer, reader_.fabric->DescribeRails()));
  ASSERT_TRUE(rdma_reader_->UpdatePeer(*reader_.peer, source_.fabric->DescribeRails()));
  EXPECT_EQ(Copy(), ErrorCode::kOk);
}

TEST_F(ReadTest, StaysWithinTheDevicesLimits) {
  Connect({{"DEVICES", "2"}, {"MAX_MR_SIZE", "1000000"}},
          {{"MAX_MR_SIZE", "2500000"}, {"MAX_RDMA_SIZE", "20000"}});
  for (uint64_t offset = 0; offset < kSize;) {
    std::array<std::byte, ReadableRange::kMaxEncodedSize> space;
    ConstBytes encoded = source_.memory->Describe(offset, kSize - offset)->Encode(space);
    EXPECT_EQ(encoded.size(), 24);
    ConstBytes cut_short = encoded.first(23);
    EXPECT_FALSE(ReadableRange::Decode(cut_short));
    const ReadableRange range = ReadableRange::Decode(encoded).value();
    Start(range, offset);
    offset += range.length;
  }
  Finish();
  EXPECT_EQ(started_, 3);
  EXPECT_TRUE(*reader_.words == *source_.words);
  EXPECT_GE(Count(kReader, 0, "rdma_read_wrs") + Count(kReader, 1, "rdma_read_wrs"), kSize / 20000);
}

TEST_F(ReadTest, ASmallReadOvertakesALargeOne) {
  options_.pieces_per_rail = 1;
  Connect(Rails(1), Rails(1));
  Start(Whole());
  Start(*source_.memory->Describe(0, 8));
  Await(*rdma_reader_, [&] { return !ends_.empty(); });
  EXPECT_EQ(ends_.begin()->first, 1);
  Finish();
}

TEST_F(ReadTest, MemoryIsReadableOnlyAsAskedAndOnlyInItsFabric) {
  Connect(Rails(1), Rails(1));
  EXPECT_EQ(Count(kReader, 0, "remote_read_mrs"), 0);
  EXPECT_FALSE(reader_.memory->Describe(0, 8));
  EXPECT_FALSE(source_.memory->Describe(1, kSize));

  const auto other_fabric = RdmaFabric::Open(source_.devices, {}).OrThrow();
  const auto theirs =
      other_fabric->Register(source_.bytes(), {true, true}, source_.words).OrThrow();
  Start(*theirs->Describe(0, kSize));
  EXPECT_EQ(Finish(), ErrorCode::kInvalidKey);
  EXPECT_EQ(rdma_reader_->Start({reader_.peer, Whole(), theirs}).status().code(),
            ErrorCode::kInvalidArgument);
  EXPECT_EQ(rdma_reader_->Start({reader_.peer, Whole(), reader_.memory, 1}).status().code(),
            ErrorCode::kOutOfRange);

  const ReadableRange stale = Whole();
  Start(*source_.memory->Describe(kSize, 0));
  EXPECT_EQ(Finish(), ErrorCode::kOk);
  source_.memory.reset();
  AwaitRdmaCleanup();
  Start(stale);
  EXPECT_EQ(Finish(), ErrorCode::kInvalidKey);
  EXPECT_EQ(progress_, 0);
}

TEST_F(ReadTest, ARegistrationOverTheLimitLeavesNothingPinned) {
  Open({{"DEVICES", "4"}, {"MEMLOCK", std::to_string(3 * kSize)}}, Rails(1));
  const Status refusal = reader_.fabric->Register(reader_.bytes(), {true}, nullptr).status();
  EXPECT_EQ(refusal.code(), ErrorCode::kResourceExhausted);
  EXPECT_THAT(MessageOf(refusal), HasSubstr("24576 KiB for a region on 4"));
  EXPECT_EQ(Count(kReader, 0, "pinned_bytes"), 0);
}

TEST_F(ReadTest, KnowsWhichPairsCannotRead) {
  const auto open = [&](const EfaProfile& profile) {
    return RdmaFabric::Open(Discover(profile).devices, {}).OrThrow();
  };
  const auto why = [](RdmaFabric& a, const RdmaFabric& b) {
    return MessageOf(a.ConnectRails(b.DescribeRails()).status());
  };
  const auto later = open({});
  const auto first = open({{"PART_ID", "0xefa0"}});
  const auto none = open({{"RDMA", "none"}});
  EXPECT_THAT(why(*later, *first), HasSubstr("0xefa0"));
  EXPECT_THAT(why(*first, *later), HasSubstr("0xefa0"));
  EXPECT_THAT(why(*later, *none), HasSubstr("the peer's devices"));
  EXPECT_THAT(why(*none, *later), HasSubstr("this node's devices"));
  EXPECT_EQ(why(*first, *open({{"PART_ID", "0xefa0"}})), "");
  EXPECT_FALSE(later->ConnectRails(std::vector(33, later->DescribeRails()[0])).ok());
}

TEST(PinningTest, LeavesAThreadAloneForAnUnknownNode) {
  EXPECT_FALSE(PinThreadToNumaNode(-1));
  EXPECT_FALSE(PinThreadToNumaNode(100'000));
}

}  // namespace
}  // namespace weft::testing
