// A resource manager on a temporary directory and a dataplane that only keeps notes.
#pragma once

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <map>
#include <set>

#include "dataplane/base/check.h"
#include "google/protobuf/text_format.h"
#include "service/resources/catalog/dataplane.h"
#include "service/resources/resource_manager.h"
#include "service/transfers/transfer_records.h"

namespace weft::resources {

using enum absl::StatusCode;

inline const std::string kFabric = "fabrics/f";
inline const std::string kDomain = "fabrics/f/domains/d";
inline const std::string kEndpoint = kDomain + "/endpoints/e";
inline const std::string kRegion = kDomain + "/regions/r";
inline const ShortName kShortRegion{"f", "d", "r"};
inline constexpr EndpointLimits kLimits{Capabilities::kAll, 8, 16};

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }
template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

inline testing::AssertionResult HasStatus(const absl::Status& status, absl::StatusCode code,
                                          const std::string& words) {
  if (status.code() == code && status.ToString().find(words) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << status.ToString();
}

#define EXPECT_OK(result) EXPECT_TRUE(HasStatus(StatusOf(result), kOk, ""))
#define EXPECT_FAILS(result, code, words) EXPECT_TRUE(HasStatus(StatusOf(result), code, words))

template <typename Message>
Message Parse(const std::string& text) {
  Message message;
  WEFT_CHECK(google::protobuf::TextFormat::ParseFromString(text, &message));
  return message;
}

// While one lives, no file can be written past `bytes`.
class FullDisk {
 public:
  explicit FullDisk(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FullDisk() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit before_{};
};

struct DataplaneNotes {
  std::map<FabricId, FabricConfig> fabrics;
  int fabrics_removed = 0;
  std::map<std::pair<FabricId, std::string>, ShareConfig> shares;
  std::set<EndpointId> endpoints;
  std::map<RegionKey, RegionConfig> regions;
  std::set<uint64_t> reserved;
  bool refuse = false;
  std::function<void()> await_devices;  // Runs where the node would wait for them.
};

class FakeDataplane final : public Dataplane {
 public:
  explicit FakeDataplane(DataplaneNotes& notes) : notes_(notes) {}

  const IpPort& advertised_address() const override { return address_; }
  uint32_t transports() const override {
    return TransportBit(Transport::kShm) | TransportBit(Transport::kUdp);
  }
  void OnRegionFaulted(std::function<void(RegionKey)> /*handler*/) override {}
  void SetFabric(const FabricConfig& fabric) override { notes_.fabrics[fabric.id] = fabric; }
  Withdrawal RemoveFabric(FabricId id) override {
    notes_.fabrics_removed += notes_.fabrics.erase(id);
    return Withdraw();
  }
  void SetShare(const ShareConfig& share) override {
    notes_.shares[{share.fabric, share.domain}] = share;
  }
  void RemoveShare(FabricId fabric, const std::string& domain) override {
    notes_.shares.erase({fabric, domain});
  }
  ShardNumber ChooseShard(FabricId /*fabric*/, std::optional<unsigned> /*numa_node*/) override {
    return 0;
  }
  void ReserveEndpoint(FabricId, EndpointId id) override { notes_.reserved.insert(id); }
  Status AddEndpoint(EndpointConfig endpoint) override {
    if (notes_.refuse) return {ErrorCode::kInternal, "refused"};
    notes_.reserved.erase(endpoint.id);
    notes_.endpoints.insert(endpoint.id);
    return {};
  }
  Withdrawal RemoveEndpoint(EndpointId id) override {
    EXPECT_EQ(notes_.endpoints.erase(id) + notes_.reserved.erase(id), 1U);
    return Withdraw();
  }
  void ReserveRegion(FabricId, RegionKey, RegionKey key) override { notes_.reserved.insert(key); }
  Status AddRegion(const RegionConfig& region) override {
    if (notes_.refuse) return {ErrorCode::kInternal, "refused"};
    notes_.reserved.erase(region.write_key);
    notes_.regions[region.write_key] = region;
    return {};
  }
  Withdrawal SetRegionReadable(RegionKey key, bool readable) override {
    notes_.regions.at(key).readable = readable;
    return Withdraw();
  }
  Withdrawal RemoveRegion(RegionKey key) override {
    EXPECT_EQ(notes_.regions.erase(key) + notes_.reserved.erase(key), 1U);
    return Withdraw();
  }

 private:
  Withdrawal Withdraw() {
    return {nullptr, [this](const void*) {
              if (notes_.await_devices) notes_.await_devices();
            }};
  }

  DataplaneNotes& notes_;
  IpPort address_{.port = 7470};
};

// Starts with fabric f and domain f/d.
class ManagerTest : public testing::Test {
 protected:
  ManagerTest() {
    std::string directory = testing::TempDir() + "weft-resources-XXXXXX";
    WEFT_CHECK(mkdtemp(directory.data()) != nullptr);
    options = {directory, directory + "/regions", 16 * kMiB};
    EXPECT_OK(Restart());
    EXPECT_OK(Create<v1::Fabric>(kFabric));
    EXPECT_OK(Create<v1::Domain>(kDomain));
  }
  ~ManagerTest() override {
    Stop();
    std::filesystem::remove_all(options.state_dir);
  }

  void Stop() {
    manager.reset();
    notes = {};
  }
  absl::Status Restart() {
    Stop();
    WEFT_ASSIGN_OR_RETURN(manager,
                          ResourceManager::Open(options, std::make_unique<FakeDataplane>(notes)));
    return absl::OkStatus();
  }

  Provisioner& Api() const { return manager->provisioner(); }
  transfers::TransferRecords Records() const {
    return {manager->editor(), manager->catalog(), manager->shared()};
  }

  template <typename Message>
  static CreateRequest Request(const std::string& name, const std::string& settings = "") {
    return {std::string(ParentName(name)), name.substr(name.rfind('/') + 1),
            Parse<Message>(settings)};
  }
  template <typename Message>
  absl::StatusOr<Created> Create(const std::string& name, const std::string& settings = "") {
    return Api().Create(Request<Message>(name, settings));
  }
  absl::StatusOr<Resource> Find(const std::string& name) const {
    return Api().Get(KindOfName(name).value(), name);
  }
  template <typename Message>
  Message Get(const std::string& name) const {
    return std::get<Message>(Find(name).value());
  }
  template <typename Message>
  absl::StatusOr<Resource> Update(const std::string& name, const std::string& settings,
                                  const std::vector<std::string>& paths = {},
                                  bool validate_only = false) {
    google::protobuf::FieldMask mask;
    for (const std::string& path : paths) mask.add_paths(path);
    return Api().Update(Parse<Message>("name: '" + name + "' " + settings), mask, validate_only);
  }
  absl::Status Delete(const std::string& name, bool force = false) {
    return Api().Delete({KindOfName(name).value(), name, force});
  }

  // Makes the retained region f/d/r.
  absl::Status Put(const std::string& bytes) {
    WEFT_ASSIGN_OR_RETURN(const auto writer,
                          Api().WriteNewRegion(Request<v1::Region>(kRegion, "retain: true")));
    WEFT_RETURN_IF_ERROR(writer->Append(bytes));
    return writer->Finish().status();
  }
  absl::StatusOr<std::string> Cat(bool allow_incomplete = false) {
    WEFT_ASSIGN_OR_RETURN(RegionReader reader,
                          manager->streams().Read(kRegion, 0, 0, allow_incomplete));
    std::string all;
    for (std::string piece; !reader.done(); all += piece) WEFT_RETURN_IF_ERROR(reader.Next(piece));
    return all;
  }
  v1::Region::State RegionState() const { return Get<v1::Region>(kRegion).state(); }
  std::vector<std::filesystem::path> RegionFiles() const {
    std::vector<std::filesystem::path> files(
        std::filesystem::directory_iterator(options.region_dir), {});
    std::erase_if(files,
                  [](const auto& file) { return file.filename().string().starts_with("note-"); });
    return files;
  }

  AttachmentId Attach(std::string_view domain = "f/d") {
    return manager->attachments().Attach(domain).value().id;
  }
  // The manager touches only the first page.
  static UplinkFiles MakeUplink() {
    const UniqueFd file = CreateSealedMemory("uplink", 4 * kKiB).OrThrow();
    return {std::make_shared<Mapping>(Mapping::Map(file.get(), 4 * kKiB).OrThrow())};
  }
  static ClientRegion MakeClientRegion(const std::string& id, uint64_t size = 100) {
    return {.id = id,
            .size = size,
            .domain_access = Access::kReadWrite,
            .fabric_access = Access::kRead,
            .memory = CreateSealedMemory("test", RegionFileSize(size)).OrThrow()};
  }
  static RegionKey LiveKey(const Mapping& mapping, uint64_t size) {
    return mapping.At<RegionTrailer>(RegionTrailerOffset(size)).live_key;
  }

  void ExpectNoTraceOfRegions() const {
    EXPECT_FAILS(Find(kRegion), kNotFound, "");
    EXPECT_EQ(Get<v1::Fabric>(kFabric).usage().ByteSizeLong(), 0U);
    EXPECT_EQ(manager->shared().Describe(Shared::kRegionBudget).used, 0U);
    EXPECT_TRUE(std::filesystem::is_empty(options.region_dir));
    EXPECT_TRUE(notes.regions.empty());
  }

  ResourceOptions options;
  DataplaneNotes notes;
  std::unique_ptr<ResourceManager> manager;
};

}  // namespace weft::resources
