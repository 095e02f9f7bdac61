// Each of the catalog's tables, and the operations on regions, built without a ResourceManager.
#include "dataplane/formats/pair_layout.h"
#include "tests/unit/resources/manager_fixture.h"

namespace weft::resources {
namespace {

template <typename Message>
EntryPtr NewEntry(const std::string& name, const std::string& settings = "") {
  return std::make_shared<Entry>(MakeResource(name, Parse<Message>(settings)).value());
}

// Starts with a catalog that holds fabric f and domain f/d, and with no reservations.
class TablesTest : public testing::Test {
 protected:
  TablesTest() {
    WEFT_CHECK(mkdtemp(directory.data()) != nullptr);
    Reopen();
  }
  ~TablesTest() override { std::filesystem::remove_all(directory); }

  template <typename Message>
  EntryPtr Add(const std::string& name, const std::string& settings = "") {
    EntryPtr entry = NewEntry<Message>(name, settings);
    EXPECT_OK(catalog.Place(*entry));
    catalog.Add(entry);
    entry->stage = Entry::Stage::kLive;
    return entry;
  }
  // Returns the reservations that the next process would find.
  std::vector<Record> Reopen() {
    std::vector<Record> records;
    reservations = {};
    EXPECT_OK(reservations.Open(directory + "/reservations.db", records));
    return records;
  }

  std::string directory = testing::TempDir() + "weft-tables-XXXXXX";
  const std::shared_ptr<SharedResources> shared = std::make_shared<SharedResources>();
  Reservations reservations;
  Catalog catalog;
  const EntryPtr fabric = Add<v1::Fabric>(kFabric);
  const EntryPtr domain = Add<v1::Domain>(kDomain);
};

TEST_F(TablesTest, ClaimedEntryHoldsItsNameAndIsNotFound) {
  const EntryPtr claimed = NewEntry<v1::Endpoint>(kEndpoint);
  EXPECT_OK(catalog.Place(*claimed));
  catalog.Add(claimed);
  EXPECT_FAILS(catalog.Find(Kind::kEndpoint, kEndpoint), kNotFound, "endpoint f/d/e");
  EXPECT_FAILS(catalog.Place(*NewEntry<v1::Endpoint>(kEndpoint)), kAlreadyExists, "being created");
  EXPECT_EQ(catalog.Descendants(*fabric), (std::vector{claimed, domain}));
  catalog.Erase(*claimed);
  EXPECT_OK(catalog.Place(*NewEntry<v1::Endpoint>(kEndpoint)));
}

TEST_F(TablesTest, NothingIsPlacedInWhatIsBeingDeleted) {
  catalog.set_being_deleted(kFabric);
  EXPECT_FAILS(catalog.Place(*NewEntry<v1::Endpoint>(kEndpoint)), kAborted, "fabric f is being");
  EXPECT_OK(catalog.Find(Kind::kDomain, kDomain));
}

TEST_F(TablesTest, AttachmentComesBackReservedWithItsPod) {
  AttachmentTable before(reservations, *shared);
  const AttachmentId id = before.Add(domain).value();
  const PodName pod = *PodName::Parse("team/trainer");
  before.SetPod(id, pod);
  before.Erase(before.Add(domain).value());
  const std::vector<Record> records = Reopen();
  ASSERT_EQ(records.size(), 1U);

  AttachmentTable after(reservations, *shared);
  EXPECT_OK(after.Restore(records[0], catalog));
  EXPECT_TRUE(after.at(id).reserved && after.at(id).pod == pod);
  EXPECT_EQ(after.Within(*fabric), std::vector{id});
  EXPECT_EQ(after.NameWithin(id, "r")->ToString(), "f/d/r");
}

TEST_F(TablesTest, PairIsRefundedWhenTheEndThatDidNotPayCloses) {
  Openings openings(reservations, shared->refusals());
  openings.Add(1, Add<v1::Endpoint>(kEndpoint));
  openings.Add(2, Add<v1::Endpoint>(kEndpoint + "2"));
  EXPECT_TRUE(openings.ChargePair(1, 2).value());
  EXPECT_EQ(fabric->usage.channel_bytes, PairLayout::kFileBytes);
  openings.SavePairs();
  openings.Erase(2);
  EXPECT_EQ(fabric->usage.channel_bytes, 0U);
  EXPECT_FALSE(openings.ChargePair(1, 2).value());
  EXPECT_TRUE(Reopen().empty());
}

TEST_F(TablesTest, MarksCountOnlyOnceManifestsAreFollowed) {
  Management management(catalog);
  domain->request_id = kManagedRequestId;
  EXPECT_OK(management.CheckMayDelete(*fabric));
  management.FollowManifests();
  EXPECT_FAILS(management.CheckMayDelete(*fabric), kFailedPrecondition, "holds domain f/d");
  domain->request_id = kRemovedRequestId;
  EXPECT_OK(management.CheckMayDelete(*fabric));
  EXPECT_FAILS(management.CheckNotRemoved(Kind::kRegion, kRegion), kPermissionDenied, "removed");
  EXPECT_OK(management.CheckWithinReach(*domain, Kind::kRegion, kShortRegion));
}

TEST_F(TablesTest, WatchersHearOnlyOfWhatTheyCover) {
  const Management management(catalog);
  Watchers watchers(management, {});
  const auto watch = std::make_shared<Watch>(
      Kind::kDomain, NamePattern::ForChildren(Kind::kDomain, kFabric).value(), LabelFilter());
  watchers.Add(watch);
  watchers.Announce(*fabric, nullptr);
  watchers.Announce(*domain, nullptr);
  EXPECT_EQ(NameOf(*watch->Next({}).value().value_or(Change()).resource), kDomain);
  watchers.EndAll(absl::UnavailableError("stopping"));
  EXPECT_FAILS(watch->Next({}), kUnavailable, "stopping");
}

TEST_F(TablesTest, RegionIsKnownByBothKeysUntilItIsWithdrawn) {
  DataplaneNotes notes;
  ServedResources served({}, std::make_unique<FakeDataplane>(notes), shared);
  const EntryPtr region = Add<v1::Region>(kRegion, "size_bytes: 1");
  region->handles = {.attachment = 1, .read_key = 2, .write_key = 3};
  EXPECT_OK(served.Serve(region));
  EXPECT_TRUE(served.FindRegion(2) == region && served.FindRegion(3) == region);
  EXPECT_EQ(notes.reserved, std::set<uint64_t>{3});
  served.Withdraw(*region);
  EXPECT_TRUE(served.FindRegion(2) == nullptr && notes.reserved.empty());
}

TEST_F(TablesTest, FillOfASilentPeerEndsAtTheFabricsTimeout) {
  const ResourceOptions options{directory, directory + "/regions", kMiB};
  DataplaneNotes notes;
  std::vector<Record> records;
  Tables tables{shared,
                MirroredStore::Open(directory, records).value(),
                {options, std::make_unique<FakeDataplane>(notes), shared}};
  Editor editor(tables);
  RegionAllocator allocator(editor, MemoryPool::Open(options, "id", shared).value());
  RegionFills fills(editor, tables.served, allocator);
  for (const EntryPtr& entry : {NewEntry<v1::Fabric>(kFabric, "peer_timeout {seconds: 7200}"),
                                NewEntry<v1::Domain>(kDomain)}) {
    Edit edit(editor, Edit::Scope::kProvisioning);
    EXPECT_OK(edit.Claim(entry));
    EXPECT_OK(edit.Commit(entry));
  }
  const EntryPtr region = NewEntry<v1::Region>(kRegion, "size_bytes: 8");
  EXPECT_OK(Edit(editor).Claim(region));
  EXPECT_OK(allocator.Allocate(region));

  const Instant before = Now();
  EXPECT_OK(fills.Start(region, 1, Filler::kPeer));
  fills.EndSilent(before + std::chrono::hours(1));
  EXPECT_EQ(region->region().state(), v1::Region::STATE_FILLING);
  fills.EndSilent(Now() + std::chrono::hours(2));
  EXPECT_EQ(region->region().state(), v1::Region::STATE_INCOMPLETE);
  EXPECT_OK(fills.Finish(region, 1, FillOutcome::kWhole));
  EXPECT_OK(CheckWhole(*region));
}

}  // namespace
}  // namespace weft::resources
