#include <sqlite3.h>

#include <cstring>
#include <fstream>
#include <sstream>

#include "tests/unit/resources/manager_fixture.h"

namespace weft::resources {
namespace {

std::string ReadFile(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path).rdbuf();
  return bytes.str();
}

class RestartTest : public ManagerTest {
 protected:
  std::string StorePath() const { return options.state_dir + "/resources.db"; }

  void RunSql(const std::string& sql) {
    Stop();
    sqlite3* database = nullptr;
    sqlite3_open(StorePath().c_str(), &database);
    EXPECT_EQ(sqlite3_exec(database, sql.c_str(), nullptr, nullptr, nullptr), SQLITE_OK);
    sqlite3_close(database);
  }

  void ExpectRefusedAndUntouched(absl::StatusCode code, const std::string& words) {
    const std::string before = ReadFile(StorePath());
    const auto files = RegionFiles();
    EXPECT_FAILS(Restart(), code, words);
    EXPECT_TRUE(ReadFile(StorePath()) == before);
    EXPECT_EQ(RegionFiles(), files);
  }
};

TEST_F(RestartTest, RetainedRegionKeepsBytesAndKeysAndOnlyDraftsGo) {
  EXPECT_OK(Put("bytes"));
  const std::string id = manager->lookup().gateway_id();
  const std::string shown = Get<v1::Region>(kRegion).DebugString();
  const RegionKey key = notes.regions.begin()->first;
  std::ofstream(options.region_dir + "/weft-" + id + "-0000000000000001") << "orphan";
  std::ofstream(options.region_dir + "/weft-0123456789abcdef-0000000000000001") << "another's";
  std::ofstream(options.region_dir + "/weft-" + id + "-0000000000000002.draft") << "unfinished";
  options.region_budget_bytes = 1;
  EXPECT_OK(Restart());
  EXPECT_EQ(manager->lookup().gateway_id(), id);
  EXPECT_EQ(Get<v1::Region>(kRegion).DebugString(), shown);
  EXPECT_EQ(Cat().value(), "bytes");
  EXPECT_TRUE(notes.regions.at(key).guarded);
  EXPECT_EQ(RegionFiles().size(), 3U);
  EXPECT_EQ(manager->set_aside().List().size(), 2U);
}

TEST_F(RestartTest, RetainedRegionThatARebootEmptiedKeepsSayingSo) {
  EXPECT_OK(Put("bytes"));
  const RegionKey key = notes.regions.begin()->first;
  Stop();
  std::filesystem::remove_all(options.region_dir);
  for (int restart = 0; restart < 2; ++restart) {
    EXPECT_OK(Restart());
    EXPECT_FALSE(notes.regions.contains(key));
    EXPECT_FAILS(Cat(), kDataLoss, "lost its memory");
    EXPECT_FAILS(manager->program_regions().OpenRegion(Attach(), "r"), kDataLoss,
                 "lost its memory");
  }
}

TEST_F(RestartTest, OtherRegionKeepsItsBytesEvenBeyondTheBudget) {
  EXPECT_OK(Create<v1::Region>(kRegion, "size_bytes: 5"));
  const RegionConfig before = notes.regions.begin()->second;
  std::memcpy(before.mapping->data(), "bytes", 5);
  options.region_budget_bytes = 1;
  EXPECT_OK(Restart());
  EXPECT_EQ(LiveKey(*before.mapping, 5), 0U);
  EXPECT_EQ(Cat().value(), "bytes");
  EXPECT_TRUE(notes.regions.contains(before.write_key));
  EXPECT_TRUE(RegionFiles().empty());
}

TEST_F(RestartTest, OnlyTheMemoryThatWasServedIsTakenBack) {
  EXPECT_OK(Create<v1::Region>(kRegion, "size_bytes: 5"));
  const AttachmentId program = Attach();
  const OpenedRegion held = manager->program_regions().OpenRegion(program, "r").value();
  EXPECT_OK(Restart());
  EXPECT_OK(manager->attachments().Resume(program));
  const ClientRegion other = MakeClientRegion("r", 5);
  EXPECT_FAILS(manager->program_regions().ResumeMapping(program, "r", held.key, other.memory.get()),
               kNotFound, "");
  EXPECT_FAILS(manager->program_regions().ResumeMapping(Attach(), "r", held.key, STDIN_FILENO),
               kNotFound, "");
  EXPECT_FAILS(Cat(), kAborted, "yet to re-attach");
  EXPECT_OK(manager->program_regions().ResumeMapping(program, "r", held.key, held.memory.get()));
  EXPECT_OK(Cat());
}

TEST_F(RestartTest, LostRegionCanBeResetOnceThereIsRoom) {
  EXPECT_OK(Create<v1::Region>(kRegion, "size_bytes: 5"));
  Stop();
  std::filesystem::remove_all(options.region_dir);
  options.region_budget_bytes = 5;
  EXPECT_OK(Restart());
  EXPECT_EQ(RegionState(), v1::Region::STATE_MEMORY_LOST);
  EXPECT_FAILS(manager->program_regions().OpenRegion(Attach(), "r"), kDataLoss, "lost its memory");
  options.region_budget_bytes = 1;
  EXPECT_OK(Restart());
  EXPECT_FAILS(manager->program_regions().OpenRegion(Attach(), "r"), kDataLoss, "no room");
  EXPECT_FAILS(Api().ResetRegion(kRegion, false), kResourceExhausted, "budget");
  options.region_budget_bytes = 5;
  EXPECT_OK(Restart());
  EXPECT_OK(Api().ResetRegion(kRegion, false));
  EXPECT_EQ(Cat().value(), std::string(5, '\0'));
}

TEST_F(RestartTest, NewerStoreIsRefused) {
  EXPECT_OK(Put("bytes"));
  RunSql("PRAGMA user_version = 2");
  ExpectRefusedAndUntouched(kFailedPrecondition, "has format 2");
}

TEST_F(RestartTest, DamagedStoreIsRefused) {
  EXPECT_OK(Put("bytes"));
  RunSql("DELETE FROM records WHERE name = 'fabrics/f/domains/d'");
  ExpectRefusedAndUntouched(kDataLoss, "domain f/d does not exist");
  RunSql("UPDATE records SET read_key = 1");
  ExpectRefusedAndUntouched(kDataLoss, "checksum");
  RunSql("DROP TABLE records");
  ExpectRefusedAndUntouched(kDataLoss, "no such table");
  std::filesystem::resize_file(StorePath(), 1000);
  ExpectRefusedAndUntouched(kDataLoss, "is damaged");
  std::ofstream(StorePath()) << std::string(5000, 'x');
  ExpectRefusedAndUntouched(kDataLoss, "is damaged");
}

TEST_F(RestartTest, TornReservationsAreDropped) {
  Attach();
  Stop();
  std::ofstream(options.state_dir + "/reservations.db") << std::string(5000, 'x');
  EXPECT_OK(Restart());
  EXPECT_TRUE(manager->attachments().ListReservedAttachments().empty());
}

TEST_F(RestartTest, StoreIsPrivateAndHasOneUser) {
  using std::filesystem::perms;
  EXPECT_EQ(std::filesystem::status(StorePath()).permissions() & ~perms::owner_all, perms::none);
  DataplaneNotes other;
  EXPECT_FAILS(ResourceManager::Open(options, std::make_unique<FakeDataplane>(other)),
               kFailedPrecondition, "is in use");
}

TEST_F(RestartTest, ReadsFormat1) {
  Stop();
  std::filesystem::remove(StorePath());
  RunSql(ReadFile(FIXTURE_DIR "/format_1.sql"));
  EXPECT_OK(Restart());
  EXPECT_EQ(manager->lookup().FindFabric("f")->secret, "hush");
  EXPECT_EQ(Get<v1::Fabric>(kFabric).labels().at("team"), "ml");
  EXPECT_EQ(Get<v1::Domain>(kDomain).quota().max_endpoints(), 5U);
  EXPECT_EQ(Get<v1::Endpoint>(kEndpoint).send_queue_size(), 7U);
  EXPECT_EQ(Get<v1::Region>(kRegion).size_bytes(), 5U);
  EXPECT_EQ(Get<v1::Transfer>(kDomain + "/transfers/t").destination(), "f/d/copy");
}

}  // namespace
}  // namespace weft::resources
