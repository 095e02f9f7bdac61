// The pages of an uplink follow the bytes in flight.
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <algorithm>
#include <vector>

#include "dataplane/library/channel/outbox.h"
#include "dataplane/library/channel/path_window.h"
#include "dataplane/library/mover/staging.h"
#include "tests/unit/library/discarding.h"

namespace weft {
namespace {

using namespace std::chrono_literals;

class SparePagesTest : public ::testing::Test {
 protected:
  uint64_t Resident() const { return FileBytes() - of_rings_; }
  uint64_t FileBytes() const {
    struct stat status {};
    EXPECT_EQ(fstat(file_.get(), &status), 0);
    return status.st_blocks * 512;
  }
  void Idle() {
    for (int round = 0; round < 3; ++round) trimmer_.Run(now_ += 2 * Trimmer::kInterval);
  }
  // Takes all that one account may hold on a short path.
  std::vector<StagedSpan> FillStaging() {
    std::vector<StagedSpan> spans;
    while (const auto span = staging_.Acquire(account_, kMiB)) {
      std::fill_n(staging_.At(span->offset), span->length, std::byte{7});
      spans.push_back(*span);
    }
    return spans;
  }
  void Release(const std::vector<StagedSpan>& spans) {
    for (const StagedSpan& span : spans) {
      account_.Remove(span);
      staging_.Release(span);
    }
  }

  UniqueFd file_ = CreateSealedMemory("uplink", UplinkLayout::kFileBytes).OrThrow();
  Mapping memory_ = Mapping::MapSparse(file_.get(), UplinkLayout::kMappedBytes).OrThrow();
  UplinkLayout layout_{memory_};
  Instant now_ = Now();
  Trimmer trimmer_{[] {}};
  LibraryRoutes routes_{layout_, file_.get()};
  StagingAccount account_{*routes_.FindOrAdd({}, 0)};
  Staging staging_{layout_, file_.get(), &trimmer_};
  const uint64_t of_rings_ = FileBytes();
};

TEST_F(SparePagesTest, StagingKeepsWhatIsInUseAndGivesBackTheRestWhenIdle) {
  if (!SystemDiscardsPages()) GTEST_SKIP() << kKeepsPages;
  for (int round = 0; round < 2; ++round) {
    const std::vector<StagedSpan> spans = FillStaging();
    ASSERT_GE(staging_.bytes_in_use(), 2 * kMiB);
    Idle();
    for (const StagedSpan& span : spans) {
      EXPECT_EQ(std::count(staging_.At(span.offset), staging_.At(span.offset) + span.length,
                           std::byte{7}),
                span.length);
    }
    Release(spans);
    EXPECT_GE(Resident(), 2 * kMiB);
    Idle();
    EXPECT_LT(Resident(), 2 * Staging::kPieceBytes);
  }
}

TEST_F(SparePagesTest, StagingThatADeviceMayHoldKeepsItsPages) {
  layout_.header().staging_may_be_pinned = true;
  Release(FillStaging());
  Idle();
  EXPECT_GE(Resident(), 2 * kMiB);
}

TEST_F(SparePagesTest, AnOutboxShrinksUnderALightLoad) {
  if (!SystemDiscardsPages()) GTEST_SKIP() << kKeepsPages;
  Outbox outbox(layout_.outbox(), file_.get(), UplinkLayout::kOutboxOffset, &trimmer_);
  Outbox::Chain chain{.peer = 1};
  const std::vector<std::byte> bytes(16 * kKiB, std::byte{9});
  const auto append = [&] {
    EXPECT_TRUE(outbox.HasRoom(chain, bytes.size()));
    return outbox.Append(chain, 0, {.size = 16 * kKiB}, bytes, {});
  };
  for (int round = 0; round < 2; ++round) {
    OutboxPosition last = 0;
    for (int i = 0; i < 256; ++i) last = append();
    Idle();
    EXPECT_GE(Resident(), 4 * kMiB);
    EXPECT_TRUE(std::ranges::equal(outbox.Read(last, bytes.size()), bytes));
    outbox.Clear(chain);

    last = append();
    Idle();
    EXPECT_LT(Resident(), 512 * kKiB);
    EXPECT_TRUE(std::ranges::equal(outbox.Read(last, bytes.size()), bytes));
  }
}

TEST(PathWindowTest, ItFollowsWhatARoundTripCarriesAndThenDecays) {
  PathWindow window;
  Instant now = Now();
  window.Update(now, 20ms);
  window.Count(2 * kMiB);
  EXPECT_EQ(window.Update(now += 20ms, 20ms), 6 * kMiB);
  uint64_t later = 0;
  for (int i = 0; i < 20; ++i) later = window.Update(now += 20ms, 20ms);
  EXPECT_LT(later, kMiB);
}

}  // namespace
}  // namespace weft
