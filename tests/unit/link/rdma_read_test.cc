#include <poll.h>

#include <deque>
#include <numeric>

#include "dataplane/base/check.h"
#include "dataplane/base/cpus.h"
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

  void Open(RdmaDevices found) {
    devices = std::move(found);
    fabric = RdmaFabric::Open(devices, {.send_buffers = 64, .receive_buffers = 64}).OrThrow();
    for (size_t rail = 0; rail < devices.size(); ++rail)
      links.push_back(fabric->OpenLink(rail, true).OrThrow());
    if (auto opened = ReadRails::Open(fabric, own_rails & fabric->reading_rails()); opened.ok())
      rails = *opened;
  }
  Status Connect(const Host& other) {
    const std::vector<RailAddress> theirs = other.fabric->DescribeRails();
    WEFT_ASSIGN_OR_RETURN(peer, ReadPeer::Connect(rails, theirs, std::array{RailPair()}));
    peer->AddWidePaths(ReadPeer::MakeWidePaths(*fabric, theirs));
    return {};
  }

  RailMask own_rails = kAllRails;
  RdmaDevices devices;
  std::shared_ptr<RdmaFabric> fabric;
  std::vector<std::shared_ptr<RdmaLink>> links;  // Their queue pairs serve the reads.
  std::shared_ptr<ReadRails> rails;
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
    reader_.Open(Discover(reader).devices);
    source_.Open(Discover(source).devices);
    rdma_reader_ = RdmaReader::Create(options_, *this).OrThrow();
  }

  void Connect(const EfaProfile& reader, const EfaProfile& source) {
    Open(reader, source);
    reader_.Connect(source_).OrThrow();
    source_.Connect(reader_).OrThrow();
    std::iota(source_.words->begin(), source_.words->end(), seed_ << 24 | 1);
    reader_.memory =
        reader_.fabric->Register(reader_.bytes(), {.read_into = true}, reader_.words).OrThrow();
    source_.memory =
        source_.fabric->Register(source_.bytes(), {.remote_read = true}, source_.words).OrThrow();
  }

  // The cookie is the number of reads started before.
  ReadId Start(const ReadableRange& range, uint64_t offset = 0) {
    auto& [source, segments] = requests_.emplace_back(range, std::vector<ReadSegment>());
    for (uint64_t done = 0; done < range.length; done += segments.back().length) {
      std::byte* const into = &reader_.bytes()[offset + done];
      const uint64_t length = std::min(range.length - done, reader_.memory->BytesFrom(into));
      segments.push_back({&source, range.address + done, length, reader_.memory.get(), into});
    }
    return rdma_reader_->Start({reader_.peer, segments, started_++}).OrThrow();
  }
  uint64_t Arrived() const {
    uint64_t bytes = 0;
    for (const auto& device : reader_.devices) bytes += device->counters().read_bytes.Get();
    return bytes;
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
    const uint64_t before = Arrived();
    Start(Whole());
    const ErrorCode error = Finish();
    if (error == ErrorCode::kOk) {
      EXPECT_TRUE(*reader_.words == *source_.words);
      EXPECT_EQ(Arrived() - before, kSize);
    }
    return error;
  }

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
  std::deque<std::pair<ReadableRange, std::vector<ReadSegment>>> requests_;
  std::unique_ptr<RdmaReader> rdma_reader_;
  uint64_t started_ = 0;
  std::map<uint64_t, ErrorCode> ends_;
  std::vector<Kind> events_;
  std::string causes_;
};

// The test makes up the pieces and their outcomes, so no device reads anything.
TEST_F(ReadTest, RailHealthCountsPiecesThatFailedTogetherAsOneSetback) {
  constexpr uint32_t kPeerStoppedAnswering = 13;
  Connect(Rails(1), Rails(1));
  RailHealth health(options_, WakeSet::Create().OrThrow());
  ReadPath& path = *reader_.peer->paths.front();
  Read read{.request = {.peer = reader_.peer}};
  ReadPiece piece{.read = &read, .path = &path, .rail = reader_.rails->at(0)};
  const WorkError error{IBV_WC_GENERAL_ERR, kPeerStoppedAnswering};
  const Instant now = Now();
  for (int i = 0; i < 2; ++i)
    EXPECT_EQ(health.OnFailed(now, piece, error), RailHealth::Remedy::kRepeat);
  EXPECT_EQ(path.rests_until, now + options_.path_rest);
  piece.path_epoch = path.epoch;
  health.OnArrived(piece);
  std::vector<Kind> kinds;
  for (const auto& pending : health.TakeEvents()) kinds.push_back(pending.event.kind);
  EXPECT_THAT(kinds, ::testing::ElementsAre(Kind::kPathDown, Kind::kPathUp));
}

// The reader's rails, and the source's.
class StripingTest : public ReadTest, public ::testing::WithParamInterface<std::pair<int, int>> {};

INSTANTIATE_TEST_SUITE_P(Shapes, StripingTest,
                         ::testing::Values(std::pair(1, 1), std::pair(1, 4), std::pair(4, 1),
                                           std::pair(4, 3), std::pair(32, 4), std::pair(32, 32)));

TEST_P(StripingTest, SpreadsEvenlyAtBothEnds) {
  const auto [ours, theirs] = GetParam();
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

TEST_F(ReadTest, ALongReadBorrowsTheDevicesOfOtherShards) {
  reader_.own_rails = BitOf(0);
  Connect(Rails(4), Rails(4));
  Start(*source_.memory->Describe(0, kPieceSize));
  ASSERT_EQ(Finish(), ErrorCode::kOk);
  EXPECT_EQ(reader_.rails->at(3), nullptr);
  RunUntil([&] { ASSERT_EQ(Copy(), ErrorCode::kOk); },
           [&] { return Count(kReader, 3, "rdma_read_bytes") != 0; });
}

TEST_F(ReadTest, LosingARailDoesNotIdleItsPartner) {
  options_.path_rest = std::chrono::hours(1);
  Connect(Rails(4), Rails(4));
  control_.Fail({kReader, 1});
  ASSERT_EQ(Copy(), ErrorCode::kOk);
  const uint64_t before = Count(kSource, 1, "rdma_read_resp_bytes");
  ASSERT_EQ(Copy(), ErrorCode::kOk);
  EXPECT_GT(Count(kSource, 1, "rdma_read_resp_bytes"), before);
}

TEST_F(ReadTest, ReadsWithoutCompletionEvents) {
  Connect({{"CQ_EVENTS", "0"}, {"DEVICES", "2"}}, Rails(2));
  EXPECT_EQ(Copy(), ErrorCode::kOk);
}

TEST_F(ReadTest, GoesOnWhenRailsFailAndUsesThemAgain) {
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

TEST_F(ReadTest, FailsWhenNoRailWorks) {
  options_.path_rest = milliseconds(1);  // Less than a failure takes, so some path is always due.
  Connect(Rails(2), Rails(3));
  for (uint32_t i = 0; i < 3; ++i) control_.Fail({kSource, i}, kMiB);
  EXPECT_EQ(Copy(), ErrorCode::kPeerUnreachable);
  EXPECT_EQ(Copy(), ErrorCode::kPeerUnreachable);
  control_.Restore({kSource, 0});
  RunUntil([] {}, [&] { return Copy() == ErrorCode::kOk; });
}

TEST_F(ReadTest, RebuildsItsOnlyQueuePairInMidRead) {
  Connect(Rails(1), Rails(1));
  Start(Whole());
  Await(*rdma_reader_, [&] { return Arrived() != 0; });
  control_.KillQps({kReader, 0});
  ASSERT_EQ(Finish(), ErrorCode::kOk);
  EXPECT_TRUE(*reader_.words == *source_.words);
  EXPECT_EQ(events_, std::vector{Kind::kRailFailed});
}

TEST_F(ReadTest, RebuildsARailThatCompletesNothing) {
  options_.stall_timeout = milliseconds(300);
  options_.path_rest = std::chrono::hours(1);
  Connect({{"DEVICES", "2"}, {"TIMEOUT_MS", "1000000"}}, Rails(2));
  control_.Fail({kReader, 0});
  EXPECT_EQ(Copy(), ErrorCode::kOk);
  EXPECT_THAT(causes_, HasSubstr("stopped completing"));
}

TEST_F(ReadTest, NothingIsWrittenAfterACancelIsReported) {
  Connect({{"DEVICES", "4"}, {"REORDER_US", "2000"}}, Rails(4));
  options_.pieces_per_rail = 2;
  rdma_reader_ = RdmaReader::Create(options_, *this).OrThrow();
  const ReadId id = Start(*source_.memory->Describe(0, kSize - 8));
  Await(*rdma_reader_, [&] { return Arrived() != 0; });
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

TEST_F(ReadTest, EveryReadEndsOnceUnderRandomFaults) {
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
  EXPECT_GT(Arrived(), kSize);
}

TEST_F(ReadTest, StopsTheDeviceBeforeItGoes) {
  Connect({{"TIMEOUT_MS", "1000000"}}, Rails(1));
  control_.Fail({kSource, 0});
  Start(Whole());
  rdma_reader_->Poll(Now());
  rdma_reader_.reset();
  control_.Restore({kSource, 0});

  // By the end of another read, anything that was left of the first would have landed.
  reader_.rails = ReadRails::Open(reader_.fabric, BitOf(0)).OrThrow();
  reader_.Connect(source_).OrThrow();
  rdma_reader_ = RdmaReader::Create(options_, *this).OrThrow();
  Start(*source_.memory->Describe(0, kSize / 2), kSize / 2);
  Await(*rdma_reader_, [&] { return !ends_.empty(); });
  EXPECT_EQ(std::ranges::count(*reader_.words, 0), reader_.words->size() / 2);
  EXPECT_FALSE(ends_.contains(0));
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
  reader_.Connect(source_).OrThrow();
  reader_.memory = reader_.fabric->Register(reader_.bytes(), {true}, reader_.words).OrThrow();
  source_.memory =
      source_.fabric->Register(source_.bytes(), {false, true}, source_.words).OrThrow();
  Start(Whole());
  Await(*rdma_reader_, [&] { return reader_.devices[0]->counters().errors[14].Get() > 10; });
  source_.Connect(reader_).OrThrow();
  EXPECT_EQ(Finish(), ErrorCode::kOk);
}

TEST_F(ReadTest, FollowsASourceThatRebuildsAnIdleQueuePair) {
  options_.path_rest = std::chrono::hours(1);
  Connect(Rails(1), Rails(1));
  control_.KillQps({kSource, 0});
  EXPECT_EQ(Copy(), ErrorCode::kPeerUnreachable);

  RdmaLink& link = *source_.links[0];
  const auto is_rebuilt = [&] {
    return std::ranges::count(link.TakeEvents(), LinkEvent::Kind::kQueuePairRebuilt,
                              &LinkEvent::kind) != 0;
  };
  RunUntil([&] { link.Receive(); }, is_rebuilt);
  EXPECT_FALSE(reader_.peer->Update(reader_.fabric->DescribeRails()));
  ASSERT_TRUE(reader_.peer->Update(source_.fabric->DescribeRails()));
  EXPECT_EQ(Copy(), ErrorCode::kOk);
}

TEST_F(ReadTest, StaysWithinTheDevicesLimits) {
  Connect({{"DEVICES", "2"}, {"MAX_MR_SIZE", "1200000"}},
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

  const ReadableRange stale = Whole();
  Start(*source_.memory->Describe(kSize, 0));
  EXPECT_EQ(Finish(), ErrorCode::kOk);
  source_.memory.reset();
  AwaitRdmaCleanup();
  Start(stale);
  EXPECT_EQ(Finish(), ErrorCode::kInvalidKey);
  EXPECT_EQ(Arrived(), 0);
}

TEST_F(ReadTest, ARegistrationOverTheLimitLeavesNothingPinned) {
  Open({{"DEVICES", "4"}, {"MEMLOCK", std::to_string(3 * kSize)}}, Rails(1));
  const uint64_t of_links = Count(kReader, 0, "pinned_bytes");
  const Status refusal = reader_.fabric->Register(reader_.bytes(), {true}, nullptr).status();
  EXPECT_EQ(refusal.code(), ErrorCode::kResourceExhausted);
  EXPECT_THAT(MessageOf(refusal), HasSubstr("24576 KiB for a region on 4"));
  EXPECT_EQ(Count(kReader, 0, "pinned_bytes"), of_links);
}

TEST_F(ReadTest, KnowsWhichPairsCannotRead) {
  const auto why = [&](const EfaProfile& reader, const EfaProfile& source) {
    Host ours;
    Host theirs;
    ours.Open(Discover(reader).devices);
    theirs.Open(Discover(source).devices);
    return ours.rails == nullptr ? "no rails" : MessageOf(ours.Connect(theirs));
  };
  const EfaProfile first = {{"PART_ID", "0xefa0"}};
  const EfaProfile none = {{"RDMA", "none"}};
  EXPECT_THAT(why({}, first), HasSubstr("0xefa0"));
  EXPECT_THAT(why(first, {}), HasSubstr("0xefa0"));
  EXPECT_THAT(why({}, none), HasSubstr("the peer's devices"));
  EXPECT_EQ(why(none, {}), "no rails");
  EXPECT_EQ(why(first, first), "");
  Open({}, {});
  const std::vector too_many(33, reader_.fabric->DescribeRails()[0]);
  EXPECT_FALSE(ReadPeer::Connect(reader_.rails, too_many, std::array{RailPair()}).ok());
}

TEST(PinningTest, LeavesAThreadAloneForAnUnknownNode) {
  EXPECT_FALSE(PinThreadToNumaNode(-1));
  EXPECT_FALSE(PinThreadToNumaNode(100'000));
}

}  // namespace
}  // namespace weft::testing
