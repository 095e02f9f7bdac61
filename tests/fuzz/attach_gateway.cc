#include "tests/fuzz/attach_gateway.h"

#include <sched.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "dataplane/base/text.h"
#include "dataplane/formats/uplink_layout.h"
#include "dataplane/gateway/node.h"
#include "google/protobuf/text_format.h"
#include "service/attach/attach_server.h"
#include "service/peering/peering.h"
#include "service/peering/region_work.h"
#include "service/resources/resource_manager.h"
#include "tests/fuzz/target.h"

namespace weft {

// In place of the product's: no other gateway ever answers.
class Peering::Impl {};

// NOLINTBEGIN(performance-unnecessary-value-param)
Peering::Peering(Node& /*node*/, const resources::Lookup& /*lookup*/, SharedResources& /*shared*/,
                 resources::RegionAccess& /*access*/, RegionWork& /*region_work*/,
                 std::string /*gateway_id*/, PeerPolicy /*policy*/) {}
// NOLINTEND(performance-unnecessary-value-param)
Peering::~Peering() = default;

absl::StatusOr<EndpointAddress> Peering::ResolveEndpoint(const RemoteName& /*endpoint*/,
                                                         Duration /*timeout*/) {
  return absl::UnavailableError("there are no other gateways");
}

absl::StatusOr<RemoteRegion> Peering::OpenRegion(const RemoteName& /*region*/,
                                                 Duration /*timeout*/) {
  return absl::UnavailableError("there are no other gateways");
}

namespace fuzz {
namespace {

namespace fs = std::filesystem;
using resources::ResourceManager;

constexpr Duration kPatience = std::chrono::seconds(20);
// Part of the name of each memfd that a client hands over.
constexpr std::string_view kOfferedMemory = "memfd:offered";

template <typename Message>
void Create(ResourceManager& resources, const std::string& parent, const std::string& id,
            const std::string& settings = "") {
  Message message;
  WEFT_CHECK(google::protobuf::TextFormat::ParseFromString(settings, &message));
  WEFT_CHECK(resources.provisioner().Create({parent, id, std::move(message)}).ok());
}

// No other gateway ever asks for any.
struct NoRegionWork final : RegionWork {
  absl::StatusOr<uint64_t> Checksum(const ShortName& /*name*/, const ChecksumRequest& /*request*/,
                                    const std::function<bool()>& /*cancelled*/) override {
    std::abort();
  }
};

ino_t InodeOf(const UniqueFd& fd) {
  struct stat file {};
  WEFT_CHECK(fstat(fd.get(), &file) == 0);
  return file.st_ino;
}

bool HasOfferedMemoryOpen() {
  std::error_code closed_meanwhile;
  return std::any_of(fs::directory_iterator("/proc/self/fd"), {}, [&](const auto& link) {
    return fs::read_symlink(link, closed_meanwhile).native().find(kOfferedMemory) !=
           std::string::npos;
  });
}

}  // namespace

struct AttachGateway::Process {
  explicit Process(const fs::path& directory)
      : resources(ResourceManager::Open({.state_dir = directory,
                                         .region_dir = directory / "regions",
                                         .region_budget_bytes = kMiB,
                                         .dev = true},
                                        resources::DataplaneOf(*node))
                      .value()),
        peering(*node, resources->lookup(), resources->shared(), resources->region_access(),
                region_work, "fuzz"),
        server(AttachServer::Start({.key_file = directory / "ticket.key",
                                    .lock_dir = directory / "attachments",
                                    .sockets = {directory / "weft.sock"},
                                    // Three, besides the bystanders and one reserve.
                                    .max_attachments = 6,
                                    .on_resuming = [](const EndpointInfo&) {}},
                                   *resources, *node, peering)
                   .value()) {
    node->Serve();
  }
  ~Process() {
    server->Stop();
    node->Stop();
  }

  const std::unique_ptr<Node> node = Node::Create({.listen = IpPort::Parse("127.0.0.1:0").value(),
                                                   .spin_time = {},
                                                   .devices = {.excludes = false}})
                                         .OrThrow();
  const std::unique_ptr<ResourceManager> resources;
  NoRegionWork region_work;
  Peering peering;
  const std::unique_ptr<AttachServer> server;
};

AttachGateway::AttachGateway() {
  spdlog::set_level(spdlog::level::off);
  std::string directory = fs::temp_directory_path() / "weft-fuzz-XXXXXX";
  WEFT_CHECK(mkdtemp(directory.data()) != nullptr);
  directory_ = directory;
  process_ = std::make_unique<Process>(directory_);
  Provision();
  Restart();
}

AttachGateway::~AttachGateway() {
  process_ = nullptr;
  fs::remove_all(directory_);
}

void AttachGateway::Provision() const {
  ResourceManager& resources = *process_->resources;
  for (const std::string fabric : {"f", "g"}) {
    Create<v1::Fabric>(resources, "", fabric);
    // Drawn afresh, so that a corpus cannot learn it.
    Create<v1::Domain>(resources, "fabrics/" + fabric, "locked",
                       Concat("token: 'token-", RandomId(), RandomId(), "'"));
  }
  Create<v1::Domain>(resources, "fabrics/f", "d",
                     "quota {max_endpoints: 4 max_registered_bytes: 16384}");
  Create<v1::Endpoint>(resources, "fabrics/f/domains/d", "p");
  Create<v1::Region>(resources, "fabrics/f/domains/d", "r", Concat("size_bytes: ", kRegionBytes));
}

void AttachGateway::Restart() {
  process_ = nullptr;
  // The bystanders hold no lock, so the new server frees what they had.
  process_ = std::make_unique<Process>(directory_);
  bystanders_.clear();
  for (const char* domain : {"f/locked", "g/locked"}) bystanders_.push_back(Settle(domain));
}

Bystander AttachGateway::Settle(const std::string& domain) const {
  ResourceManager& resources = *process_->resources;
  Bystander bystander{.attachment = resources.attachments().Attach(domain).value().id,
                      .memory = CreateSealedMemory("w", RegionFileSize(kRegionBytes)).OrThrow()};
  const UniqueFd memory = CreateSealedMemory("v", UplinkLayout::kFileBytes).OrThrow();
  UplinkFiles uplink{std::make_shared<const Mapping>(
                         Mapping::Map(memory.get(), UplinkLayout::kFileBytes).OrThrow()),
                     CreateSocketPair().OrThrow().first};
  bystander.endpoint =
      resources.endpoints()
          .CreateEndpoint(bystander.attachment, "v", {Capabilities::kAll, 8, 8}, std::move(uplink))
          .value()
          .id;
  bystander.key =
      resources.program_regions()
          .CreateRegion(bystander.attachment, {.id = "w",
                                               .size = kRegionBytes,
                                               .domain_access = Access::kReadWrite,
                                               .fabric_access = Access::kRead,
                                               .memory = UniqueFd(dup(bystander.memory.get()))})
          .value()
          .key;
  return bystander;
}

UniqueFd AttachGateway::Connect() const { return ConnectUnix(directory_ / "weft.sock").OrThrow(); }

void AttachGateway::CheckNothingLeaks(const Packet& packet) const {
  for (const Bystander& bystander : bystanders_) {
    WEFT_CHECK(packet.bytes.find(Pack(bystander.key)) == std::string::npos);
    for (const UniqueFd& fd : packet.fds) WEFT_CHECK(InodeOf(fd) != InodeOf(bystander.memory));
  }
  WEFT_CHECK(packet.bytes.find(Pack(stranger().endpoint)) == std::string::npos);
}

bool AttachGateway::HoldsNothingOfClients() const {
  const AttachmentCounts counts = process_->server->counts();
  return counts.attached + counts.reserved == 0 && fs::is_empty(directory_ / "attachments") &&
         !HasOfferedMemoryOpen();
}

void AttachGateway::CheckAtRest() const {
  for (const Instant deadline = Now() + kPatience; !HoldsNothingOfClients(); sched_yield()) {
    WEFT_CHECK(Now() < deadline);
  }
  ResourceManager& resources = *process_->resources;
  WEFT_CHECK(resources.lookup().ListOpenEndpoints().size() == bystanders_.size());
  for (const DomainUsage& usage : resources.lookup().ListDomainUsage()) {
    // Each domain has a bystander's, or else the provisioned ones.
    const Usage& used = usage.usage.used;
    WEFT_CHECK(usage.fabric == "default" || (used.endpoints == 1 && used.regions == 1));
  }
  for (const Bystander& bystander : bystanders_) {
    WEFT_CHECK(resources.endpoints().ResolveEndpoint(bystander.attachment, "v").value().id ==
               bystander.endpoint);
    WEFT_CHECK(resources.program_regions().OpenRegion(bystander.attachment, "w").value().key ==
               bystander.key);
  }
}

}  // namespace fuzz
}  // namespace weft

// The linker's --wrap sends the dispatcher's pauses here. It would wait a quarter of a second for
// the holder of each name that is taken.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int __wrap_nanosleep(const timespec* /*span*/, timespec* /*left*/) {
  return sched_yield();
}
