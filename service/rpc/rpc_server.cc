#include "service/rpc/rpc_server.h"
#include "service/doctor/doctor.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/support/server_interceptor.h>

#include <algorithm>
#include <mutex>

#include "dataplane/base/check.h"
#include "dataplane/base/system_error.h"
#include "grpc/health/v1/health.pb.h"
#include "service/resources/errors.h"
#include "service/rpc/gateway_service.h"
#include "service/rpc/node_report.h"
#include "service/rpc/transfer_runner.h"

namespace weft {
namespace {

namespace hooks = grpc::experimental;

// How long calls and transfers get to end by themselves when the gateway stops.
constexpr std::chrono::milliseconds kGrace{250};
// A caller that vanishes would otherwise keep its watch, or its half-written region, for ever.
constexpr int kKeepaliveMs = 30'000;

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
    // Callers choose this text, so only methods that exist may become labels of metrics.
    std::string_view method = call->method();
    if (!method.starts_with('/') || std::ranges::count(method, '/') != 2) return nullptr;
    method.remove_prefix(1);
    std::string full_name(method);
    std::ranges::replace(full_name, '/', '.');
    const auto* pool = google::protobuf::DescriptorPool::generated_pool();
    return pool->FindMethodByName(full_name) != nullptr ? new CallTimer(observer_, method)
                                                        : nullptr;
  }

 private:
  const RpcObserver& observer_;
};

// gRPC tells only its log why it cannot listen, so try first.
absl::Status CheckCanListen(const IpPort& address) {
  sockaddr_storage storage{};
  const socklen_t length = address.ToSockaddr(storage);
  const UniqueFd probe(socket(storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  if (probe.valid() && setsockopt(probe.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
      bind(probe.get(), reinterpret_cast<const sockaddr*>(&storage), length) == 0) {
    return absl::OkStatus();
  }
  const int error = errno;
  return resources::ToCanonical(SystemError("listening for gRPC on " + address.ToString(), error));
}

}  // namespace

class RpcServer::Impl {
 public:
  Impl(RpcServerOptions options, ResourceManager& resources, Poller& poller, Peering& peering)
      : options_(std::move(options)),
        peering_(peering),
        provisioner_(resources),
        transfers_(provisioner_, resources, TransferEngine(poller, resources, peering)),
        node_(resources, poller, options_.version),
        doctor_(resources, poller, peering, options_.region_dir),
        service_(rpc::MakeGatewayService(provisioner_, transfers_, node_, doctor_, peering)) {}

  absl::Status Start() {
    WEFT_RETURN_IF_ERROR(CheckCanListen(options_.listen));
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    // gRPC's own health service has no descriptors for reflection to give. This links them in.
    grpc::health::v1::HealthCheckRequest::descriptor();

    grpc::ServerBuilder builder;
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
    builder.AddListeningPort(options_.listen.ToString(), grpc::InsecureServerCredentials(), &port_);
    builder.RegisterService(service_.get());
    for (grpc::Service* service : options_.extra_services) builder.RegisterService(service);
    if (options_.observer) {
      std::vector<std::unique_ptr<hooks::ServerInterceptorFactoryInterface>> factories;
      factories.push_back(std::make_unique<CallTimerFactory>(options_.observer));
      builder.experimental().SetInterceptorCreators(std::move(factories));
    }
    // Listed before anyone can add one, so that none is started twice.
    const std::vector<v1::Transfer> interrupted = provisioner_.ListRunningTransfers();
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) {
      return absl::UnavailableError("cannot listen for gRPC on " + options_.listen.ToString());
    }
    server_->GetHealthCheckService()->SetServingStatus("weft.v1.GatewayService", true);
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
      server_->Shutdown(std::chrono::system_clock::now() + kGrace);
    });
  }

  uint16_t port() const { return port_; }

 private:
  const RpcServerOptions options_;
  Peering& peering_;
  Provisioner provisioner_;
  rpc::TransferRunner transfers_;
  rpc::NodeReport node_;
  Doctor doctor_;
  std::unique_ptr<grpc::Service> service_;
  std::unique_ptr<grpc::Server> server_;
  std::once_flag stopped_;
  int port_ = 0;
};

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(RpcServerOptions options,
                                                            ResourceManager& resources,
                                                            Poller& poller, Peering& peering) {
  auto impl = std::make_unique<Impl>(std::move(options), resources, poller, peering);
  WEFT_RETURN_IF_ERROR(impl->Start());
  return std::unique_ptr<RpcServer>(new RpcServer(std::move(impl)));
}

RpcServer::RpcServer(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
RpcServer::~RpcServer() { Stop(); }

uint16_t RpcServer::port() const { return impl_->port(); }
void RpcServer::Stop() { impl_->Stop(); }

}  // namespace weft
