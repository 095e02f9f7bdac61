#include "service/rpc/rpc_server.h"

#include <grpc/support/log.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/support/server_interceptor.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <mutex>

#include "dataplane/base/check.h"
#include "grpc/health/v1/health.pb.h"
#include "service/calls/job_server.h"
#include "service/doctor/doctor.h"
#include "service/resources/provisioning/provisioner.h"
#include "service/resources/resource_manager.h"
#include "service/rpc/authentication.h"
#include "service/rpc/gatekeeper.h"
#include "service/rpc/gateway_service.h"
#include "service/rpc/node_report.h"
#include "service/rpc/performance_service.h"
#include "service/rpc/storage_service.h"
#include "service/rpc/tcp_listener.h"
#include "service/text/quote.h"
#include "service/transfers/transfer_runner.h"

namespace weft {
namespace {

namespace hooks = grpc::experimental;

// Calls and transfers get this long to end by themselves when the gateway stops.
constexpr std::chrono::milliseconds kGrace{250};
// A caller that vanishes would otherwise keep its watch, or its half-written region, for ever.
constexpr int kKeepaliveMs = 30'000;
constexpr int kMaxRequestBytes = 4 << 20;
constexpr int kMaxHeaderBytes = 8 << 10;
// Reflection is gRPC's own service, and the only one that takes a thread for each call.
constexpr int kMaxReflectionThreads = 12;
constexpr int kMaxCallsPerConnection = 512;
constexpr int kHandshakeTimeoutMs = 10'000;
constexpr int kMaxIdleMs = 5 * 60'000;
// Certificates are checked only in a handshake, so after this time new calls need a new connection.
constexpr int kMaxConnectionAgeMs = 60 * 60'000;

// Callers choose the path, so only methods that exist may become labels of metrics.
bool IsKnownMethod(std::string_view path) {
  if (!path.starts_with('/') || std::ranges::count(path, '/') != 2) return false;
  std::string full_name(path.substr(1));
  const size_t slash = full_name.find('/');
  full_name[slash] = '.';
  const auto* method =
      google::protobuf::DescriptorPool::generated_pool()->FindMethodByName(full_name);
  return method != nullptr && method->service()->full_name().size() == slash;
}

class CallTimer final : public hooks::Interceptor {
 public:
  CallTimer(const RpcObserver& observer, std::string_view method)
      : observer_(observer), method_(method) {}

  void Intercept(hooks::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(hooks::InterceptionHookPoints::PRE_SEND_STATUS)) {
      const auto code = static_cast<absl::StatusCode>(batch->GetSendStatus().error_code());
      observer_(method_, absl::StatusCodeToString(code), Now() - start_);
    }
    batch->Proceed();
  }

 private:
  const RpcObserver& observer_;
  const std::string method_;
  const Instant start_ = Now();
};

class CallTimerFactory final : public hooks::ServerInterceptorFactoryInterface {
 public:
  explicit CallTimerFactory(const RpcObserver& observer) : observer_(observer) {}

  hooks::Interceptor* CreateServerInterceptor(hooks::ServerRpcInfo* call) override {
    const std::string_view path = call->method();
    return IsKnownMethod(path) ? new CallTimer(observer_, path.substr(1)) : nullptr;
  }

 private:
  const RpcObserver& observer_;
};

void SetLimits(grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
  builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxReflectionThreads));
  builder.AddChannelArgument(GRPC_ARG_MAX_METADATA_SIZE, kMaxHeaderBytes);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsPerConnection);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kHandshakeTimeoutMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, kMaxIdleMs);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS, kMaxConnectionAgeMs);
}

// Strangers can make gRPC complain once for each connection, so its lines get the level debug.
void LogForGrpc(gpr_log_func_args* entry) {
  spdlog::debug("gRPC: {}", text::Printable(entry->message));
}

}  // namespace

class RpcServer::Impl {
 public:
  Impl(RpcServerOptions options, resources::ResourceManager& resources, Node& node,
       Peering& peering)
      : options_(std::move(options)),
        peering_(peering),
        gatekeeper_(options_.credentials, *options_.audit, resources.lookup(), resources.shared()),
        provisioner_(resources.provisioner()),
        transfers_(provisioner_, resources.lookup(),
                   {resources.editor(), resources.catalog(), resources.shared()},
                   TransferStarter(node, resources.lookup(), resources.region_access(), peering)),
        node_report_(resources.lookup(), resources.shared(), node, *options_.health,
                     options_.reconciler, options_.version),
        doctor_(resources.lookup(), resources.shared(), node, peering, *options_.health,
                *options_.round_trips, options_.region_dir),
        service_(rpc::MakeGatewayService(gatekeeper_, provisioner_, resources.streams(), transfers_,
                                         node_report_, doctor_, peering)),
        storage_(rpc::MakeStorageService(gatekeeper_, resources.set_aside(), resources.backups())) {
  }

  absl::Status Start() {
    WEFT_ASSIGN_OR_RETURN(listener_,
                          rpc::TcpListener::Open(options_.listen, options_.max_connections));
    port_ = listener_->port();
    gpr_set_log_function(LogForGrpc);
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    // gRPC's own health service has no descriptors for reflection to give. This links them in.
    grpc::health::v1::HealthCheckRequest::descriptor();

    grpc::ServerBuilder builder;
    SetLimits(builder);
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, MakeCredentials());
    std::vector<grpc::Service*> services = options_.extra_services;
    services.insert(services.end(), {service_.get(), performance_.get(), storage_.get()});
    calls_ = std::make_unique<calls::JobServer>(builder, services);
    if (options_.observer) {
      std::vector<std::unique_ptr<hooks::ServerInterceptorFactoryInterface>> factories;
      factories.push_back(std::make_unique<CallTimerFactory>(options_.observer));
      builder.experimental().SetInterceptorCreators(std::move(factories));
    }
    // The transfers are listed before anyone can add one, so that none is started twice.
    const std::vector<v1::Transfer> interrupted = provisioner_.ListRunningTransfers();
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) {
      return absl::UnavailableError("cannot listen for gRPC on " + options_.listen.ToString());
    }
    calls_->Start();
    server_->GetHealthCheckService()->SetServingStatus("weft.v1.GatewayService", true);
    listener_->Serve([this](int listener, int connection) {
      hooks::ExternalConnectionAcceptor::NewConnectionParameters parameters{listener, connection};
      acceptor_->HandleNewConnection(&parameters);
    });
    for (const v1::Transfer& transfer : interrupted) transfers_.Restart(transfer);
    return absl::OkStatus();
  }

  void Stop() {
    if (server_ == nullptr) return;
    std::call_once(stopped_, [this] {
      server_->GetHealthCheckService()->Shutdown();
      provisioner_.EndWatches(absl::UnavailableError("the gateway is stopping: watch again"));
      transfers_.Halt(kGrace);
      peering_.Stop();
      listener_.reset();
      server_->Shutdown(std::chrono::system_clock::now() + kGrace);
      calls_.reset();
    });
  }

  uint16_t port() const { return port_; }

 private:
  std::shared_ptr<grpc::ServerCredentials> MakeCredentials() const {
    if (options_.credentials == nullptr) return grpc::InsecureServerCredentials();
    const auto count = [&observer = options_.observer](std::string_view path,
                                                       absl::StatusCode code) {
      if (observer && IsKnownMethod(path))
        observer(path.substr(1), absl::StatusCodeToString(code), {});
    };
    return rpc::MakeTlsServerCredentials(*options_.credentials, count);
  }

  const RpcServerOptions options_;
  Peering& peering_;
  rpc::Gatekeeper gatekeeper_;
  resources::Provisioner& provisioner_;
  transfers::TransferRunner transfers_;
  rpc::NodeReport node_report_;
  Doctor doctor_;
  std::unique_ptr<grpc::Service> service_;
  const std::unique_ptr<grpc::Service> storage_;
  const std::unique_ptr<grpc::Service> performance_ =
      rpc::MakePerformanceService(gatekeeper_, provisioner_, *options_.benchmarks);
  std::unique_ptr<hooks::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<calls::JobServer> calls_;
  std::unique_ptr<rpc::TcpListener> listener_;
  std::once_flag stopped_;
  uint16_t port_ = 0;
};

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(RpcServerOptions options,
                                                            resources::ResourceManager& resources,
                                                            Node& node, Peering& peering) {
  auto impl = std::make_unique<Impl>(std::move(options), resources, node, peering);
  WEFT_RETURN_IF_ERROR(impl->Start());
  return std::unique_ptr<RpcServer>(new RpcServer(std::move(impl)));
}

RpcServer::RpcServer(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
RpcServer::~RpcServer() { Stop(); }

uint16_t RpcServer::port() const { return impl_->port(); }
void RpcServer::Stop() { impl_->Stop(); }

}  // namespace weft
