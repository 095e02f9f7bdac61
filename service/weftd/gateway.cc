#include "service/weftd/gateway.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <thread>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "service/attach/attach_listener.h"
#include "service/resources/model/errors.h"
#include "service/transfers/local_region_work.h"
#include "service/weftd/expiry.h"
#include "service/weftd/hand_over.h"
#include "service/weftd/health_checks.h"
#include "service/weftd/host.h"
#include "service/weftd/log.h"
#include "service/weftd/own_address.h"

namespace weft::weftd {
namespace {

using resources::StartFailure;

constexpr const char* kKeyFile = "ticket.key";
constexpr const char* kLockDirectory = "attachments";
constexpr const char* kAppliedFile = "applied.yaml";
constexpr const char* kDatabases[] = {"resources.db", "mirror.db", "reservations.db"};

// A process that ends lets go of its directories and its ports in no fixed order.
constexpr std::chrono::seconds kWaitForPorts{1};

// Returns a line for each fault, or with `vital_only` for each that a restart would mend.
std::string ListFaults(const Health& health, bool vital_only) {
  std::string lines;
  for (const Health::Verdict& fault : health.faults()) {
    if (vital_only && !fault.restart_helps) continue;
    absl::StrAppend(&lines, fault.check, ": ", fault.problem, "\n");
  }
  return lines;
}

bool WantsSeal(const Settings& settings) {
  return settings.seal == SealMode::kAuto ? settings.tls() : settings.seal == SealMode::kOn;
}

// The kernel counts the same pages against the limit again for each device.
uint64_t LockableBytes(const Discovery& rdma) {
  const uint64_t readers = std::ranges::count_if(
      rdma.devices, [](const auto& device) { return device->info().can_read(); });
  const std::optional<uint64_t> limit = MemlockLimit();
  return limit && readers != 0 ? *limit / readers : UINT64_MAX;
}

void LogDevices(const Discovery& rdma) {
  for (const std::shared_ptr<RdmaDevice>& device : rdma.devices) {
    const DeviceInfo& info = device->info();
    spdlog::info("RDMA device {}: the {} link{}, datagrams of {} bytes, {}", info.name,
                 info.transport(), info.untested() ? " (untested on InfiniBand)" : "",
                 info.max_datagram_size, info.can_read() ? "bulk by RDMA read" : "bulk by sends");
  }
  for (const UnusableDevice& device : rdma.unusable) {
    const bool on_purpose = device.reason.code() == ErrorCode::kCancelled;
    spdlog::log(on_purpose ? spdlog::level::info : spdlog::level::warn,
                "RDMA device {} is not used: {}", device.name, device.reason.message());
  }
  if (!rdma.devices.empty()) return;
  spdlog::info("no RDMA device is in use{}, so udp is the only link between nodes",
               rdma.absence.empty() ? "" : " (" + rdma.absence + ")");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Gateway>> Gateway::Start(Settings settings) {
  std::unique_ptr<Gateway> gateway(new Gateway(std::move(settings)));
  WEFT_RETURN_IF_ERROR(gateway->Claim());
  WEFT_RETURN_IF_ERROR(gateway->StartSecurity());
  WEFT_RETURN_IF_ERROR(gateway->StartProbes());
  WEFT_RETURN_IF_ERROR(gateway->StartDataplane());
  gateway->StartReconciler();
  WEFT_RETURN_IF_ERROR(gateway->StartServices());
  gateway->expiry_ = StartExpiry(gateway->resources_->set_aside(),
                                 gateway->settings_.undeclared_grace, *gateway->audit_);
  gateway->directories_.Keep();
  gateway->StartHealthChecks();
  gateway->LogReady();
  return gateway;
}

Gateway::~Gateway() {
  directories_.AnnounceStopping();
  health_.Stop();
  if (reconciler_) reconciler_->Stop();
  if (attach_) attach_->Stop();
  if (rpc_) rpc_->Stop();
  // The node stops before anything lets go of an endpoint, or peers would hear that it is gone.
  if (node_) {
    node_->Stop();
    HandOver(settings_.state_dir, *node_);
  }
  if (peering_) peering_->Stop();
  if (pages_) pages_->SetSource(nullptr);
}

// Looks for every conflict with another program before the first change.
absl::Status Gateway::Claim() {
  WEFT_RETURN_IF_ERROR(directories_.LockExisting(settings_));
  const Instant deadline = Now() + (directories_.had_predecessor() ? kWaitForPorts : Duration());
  for (absl::Status listeners; listeners = CheckListeners(), !listeners.ok();) {
    if (Now() >= deadline) return listeners;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  WEFT_ASSIGN_OR_RETURN(settings_.advertise, AddressToAdvertise(settings_));
  WEFT_RETURN_IF_ERROR(directories_.Create(settings_));
  directories_.Expect(settings_.state_dir / kKeyFile);
  directories_.Expect(settings_.state_dir / kLockDirectory);
  for (const char* database : kDatabases) {
    // An existing database's journal may hold committed changes, so it is never ours to remove.
    if (!directories_.Expect(settings_.state_dir / database)) continue;
    for (const char* suffix : {"-wal", "-shm", "-journal", "-spare"}) {
      directories_.Expect(settings_.state_dir / absl::StrCat(database, suffix));
    }
  }
  return absl::OkStatus();
}

absl::Status Gateway::CheckListeners() {
  WEFT_RETURN_IF_ERROR(CheckPorts(settings_.listen, settings_.metrics_listen));
  for (const std::filesystem::path& socket : settings_.sockets) {
    const Status available = attach::AttachListener::CheckAvailable(socket);
    if (!available.ok()) return StartFailure(available);
  }
  return absl::OkStatus();
}

absl::Status Gateway::StartSecurity() {
  if (settings_.tls()) {
    WEFT_ASSIGN_OR_RETURN(credentials_,
                          security::Credentials::Watch(settings_.credential_options()));
  }
  if (!settings_.audit_log.empty()) directories_.Expect(settings_.audit_log);
  WEFT_ASSIGN_OR_RETURN(audit_, security::AuditLog::Open(settings_.audit_log));
  return absl::OkStatus();
}

absl::Status Gateway::StartProbes() {
  pages_ =
      std::make_unique<metrics::Pages>([this] { return ListFaults(health_, /*vital_only=*/true); },
                                       [this] { return ListFaults(health_, /*vital_only=*/false); },
                                       settings_.insecure_metrics ? nullptr : credentials_.get());
  WEFT_ASSIGN_OR_RETURN(http_, metrics::HttpServer::Start(settings_.metrics_listen, *pages_));
  return absl::OkStatus();
}

absl::Status Gateway::StartDataplane() {
  Result<std::unique_ptr<Node>> node =
      Node::Create({.listen = settings_.listen,
                    .advertise = settings_.advertise.value_or(settings_.listen),
                    .max_mtu = settings_.mtu,
                    .spin_time = settings_.spin,
                    .pollers = settings_.pollers,
                    .link_rate = settings_.link_rate,
                    .devices = settings_.devices,
                    .seal_udp = WantsSeal(settings_)});
  if (!node.ok()) return StartFailure(node.status());
  node_ = *std::move(node);

  const ResourceOptions options{.state_dir = settings_.state_dir,
                                .region_dir = settings_.region_dir,
                                .region_budget_bytes = settings_.region_budget,
                                .lockable_bytes = LockableBytes(node_->rdma_devices()),
                                .dev = settings_.dev};
  WEFT_ASSIGN_OR_RETURN(resources_,
                        resources::ResourceManager::Open(options, resources::DataplaneOf(*node_)));
  round_trips_ = std::make_unique<RoundTrips>(*node_, resources_->lookup());
  collector_ = std::make_unique<metrics::Collector>(
      WEFT_VERSION, resources_->lookup(), resources_->shared(), resources_->set_aside(), *node_,
      health_, *round_trips_, DroppedLogLines);
  collector_->SetCredentials(credentials_.get());
  pages_->SetSource(collector_.get());
  const PeerPolicy policy{settings_.allowed_peers, credentials_.get(), audit_.get()};
  region_work_ = std::make_unique<transfers::LocalRegionWork>(resources_->region_access());
  peering_ = std::make_unique<Peering>(*node_, resources_->lookup(), resources_->shared(),
                                       resources_->region_access(), *region_work_,
                                       resources_->lookup().gateway_id(), policy);
  benchmarks_ = std::make_unique<Benchmarks>(resources_->lookup(), resources_->shared(),
                                             resources_->provisioner(), *peering_, policy,
                                             settings_.sockets[0]);
  const Status loaded = TakeOver(settings_.state_dir, *node_);
  if (!loaded.ok()) return StartFailure(loaded);
  node_->Serve();
  return absl::OkStatus();
}

// This runs before the services start, so that nobody finds a declared resource missing.
void Gateway::StartReconciler() {
  if (settings_.manifest_dir.empty()) return;
  const std::filesystem::path applied_file = settings_.state_dir / kAppliedFile;
  directories_.Expect(applied_file);
  reconciler_ =
      std::make_unique<Reconciler>(settings_.manifest_dir, applied_file, resources_->lookup(),
                                   resources_->provisioner(), *audit_);
  collector_->SetReconciler(reconciler_.get());
}

absl::Status Gateway::StartServices() {
  RpcServerOptions rpc{.listen = settings_.listen,
                       .version = WEFT_VERSION,
                       .extra_services = {peering_->service(), benchmarks_->peer_service()},
                       .observer = std::bind_front(&metrics::Collector::OnRpc, collector_.get()),
                       .region_dir = settings_.region_dir,
                       .reconciler = reconciler_.get(),
                       .health = &health_,
                       .round_trips = round_trips_.get(),
                       .max_connections = settings_.max_connections,
                       .credentials = credentials_.get(),
                       .audit = audit_.get(),
                       .benchmarks = benchmarks_.get()};
  WEFT_ASSIGN_OR_RETURN(rpc_, RpcServer::Start(std::move(rpc), *resources_, *node_, *peering_));

  AttachServerOptions attach{
      .key_file = settings_.state_dir / kKeyFile,
      .lock_dir = settings_.state_dir / kLockDirectory,
      .sockets = settings_.sockets,
      .pod_dir = settings_.pod_dir,
      .max_attachments = settings_.max_attachments,
      .on_resuming = std::bind_front(&metrics::Collector::OnEndpointResuming, collector_.get())};
  WEFT_ASSIGN_OR_RETURN(attach_,
                        AttachServer::Start(std::move(attach), *resources_, *node_, *peering_));
  collector_->SetAttachServer(attach_.get());
  return absl::OkStatus();
}

void Gateway::StartHealthChecks() {
  const std::filesystem::path& state = settings_.state_dir;
  CheckedParts parts{settings_, *node_, resources_->lookup(), credentials_.get(),
                     reconciler_.get()};
  parts.state_files = {state, settings_.region_dir, state / kKeyFile, state / kLockDirectory};
  // The mirror is left out, since the store replaces it after a failed write.
  for (const char* database : {"resources.db", "reservations.db"}) {
    parts.state_files.push_back(state / database);
  }
  health_.Start(MakeHealthChecks(parts));
  health_.Refresh();
}

void Gateway::LogReady() const {
  const std::string listen = settings_.listen.ToString();
  spdlog::info("weftd {}, gateway {}, state in {}", WEFT_VERSION, resources_->lookup().gateway_id(),
               settings_.state_dir.string());
  spdlog::info("gRPC and the udp link on {}, advertised as {}", listen,
               node_->advertised_address().ToString());
  if (node_->wants_seal()) {
    spdlog::info("connections over udp are sealed");
  } else {
    spdlog::log(settings_.tls() ? spdlog::level::warn : spdlog::level::info,
                "connections over udp are not sealed, unless the peer asks for that (see --seal)");
  }
  LogDevices(node_->rdma_devices());
  spdlog::info("metrics on {}://{}/metrics", pages_->credentials() != nullptr ? "https" : "http",
               http_->address().ToString());
  for (const std::filesystem::path& socket : settings_.sockets) {
    spdlog::info("attach socket at {}", socket.string());
  }
  if (!settings_.pod_dir.empty()) spdlog::info("pods' sockets in {}", settings_.pod_dir.string());
  if (settings_.tls()) {
    spdlog::info("gRPC uses TLS, for {} users and gateways named {}",
                 credentials_->state().users->size(), settings_.tls_peer_name);
  }
  if (!settings_.allowed_peers.has_addresses()) {
    spdlog::warn("no other gateway can be reached: pass --allow-peer with their network");
  }
  if (!settings_.tls() && !settings_.listen.is_loopback()) {
    spdlog::warn("whoever can reach {} can change every resource and read every region", listen);
  }
  spdlog::info(health_.faults().empty() ? "ready" : "started, but not ready");
}

}  // namespace weft::weftd
