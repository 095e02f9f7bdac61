#include "service/kubelet/kubelet_api.h"

#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <atomic>

#include "absl/strings/str_cat.h"
#include "service/text/quote.h"
#include "v1/pod_resources.grpc.pb.h"
#include "v1beta1/device_plugin.grpc.pb.h"

namespace weft::kubelet {
namespace {

namespace fs = std::filesystem;

constexpr char kDirectoryInContainer[] = "/run/weft";
constexpr std::chrono::seconds kCallTimeout(5);
constexpr std::chrono::milliseconds kTimeToFinishCalls(200);
constexpr int kListBytesMax = 64 << 20;

std::vector<std::string> ToVector(const google::protobuf::RepeatedPtrField<std::string>& field) {
  return {field.begin(), field.end()};
}

// The devices never change, so this sends them once and stays open until it is cancelled.
class DeviceStream : public grpc::ServerWriteReactor<v1beta1::ListAndWatchResponse> {
 public:
  DeviceStream(const std::vector<std::string>& devices, std::atomic<int>& streams)
      : streams_(streams) {
    for (const std::string& id : devices) {
      v1beta1::ListAndWatchResponse::Device& device = *list_.add_devices();
      device.set_id(id);
      // Devices stay healthy while the gateway is down, or its restarts would fail the pods that
      // are admitted meanwhile.
      device.set_health("Healthy");
    }
    ++streams_;
    StartWrite(&list_);
  }

  void OnCancel() override { Finish(grpc::Status::CANCELLED); }
  void OnDone() override {
    --streams_;
    delete this;
  }

 private:
  std::atomic<int>& streams_;
  v1beta1::ListAndWatchResponse list_;
};

class Service : public v1beta1::DevicePlugin::WithCallbackMethod_ListAndWatch<
                    v1beta1::DevicePlugin::Service> {
 public:
  Service(Allocations& allocations, std::function<void()> on_allocated)
      : allocations_(allocations), on_allocated_(std::move(on_allocated)) {}

  bool watched() const { return streams_ > 0; }

  grpc::Status GetDevicePluginOptions(grpc::ServerContext*,
                                      const v1beta1::GetDevicePluginOptionsRequest*,
                                      v1beta1::GetDevicePluginOptionsResponse* reply) override {
    reply->set_get_preferred_allocation_available(true);
    return grpc::Status::OK;
  }

  using WithCallbackMethod_ListAndWatch::ListAndWatch;
  grpc::ServerWriteReactor<v1beta1::ListAndWatchResponse>* ListAndWatch(
      grpc::CallbackServerContext*, const v1beta1::ListAndWatchRequest*) override {
    return new DeviceStream(allocations_.devices(), streams_);
  }

  grpc::Status GetPreferredAllocation(grpc::ServerContext*,
                                      const v1beta1::GetPreferredAllocationRequest* request,
                                      v1beta1::GetPreferredAllocationResponse* reply) override {
    for (const auto& container : request->containers()) {
      const std::vector<std::string> chosen =
          allocations_.Prefer(ToVector(container.available_ids()),
                              ToVector(container.required_ids()), std::max(container.count(), 0));
      reply->add_containers()->mutable_device_ids()->Add(chosen.begin(), chosen.end());
    }
    return grpc::Status::OK;
  }

  grpc::Status Allocate(grpc::ServerContext*, const v1beta1::AllocateRequest* request,
                        v1beta1::AllocateResponse* reply) override {
    for (const auto& container : request->containers()) {
      const Result<fs::path> directory = allocations_.Allocate(ToVector(container.device_ids()));
      if (!directory.ok()) {
        const bool invalid = directory.status().code() == ErrorCode::kInvalidArgument;
        return {invalid ? grpc::StatusCode::INVALID_ARGUMENT : grpc::StatusCode::INTERNAL,
                std::string(directory.status().message())};
      }
      v1beta1::AllocateResponse::Container& given = *reply->add_containers();
      (*given.mutable_environment())["WEFT_SOCKET"] =
          absl::StrCat(kDirectoryInContainer, "/", kSocketName);
      v1beta1::AllocateResponse::Mount& mount = *given.add_mounts();
      mount.set_container_path(kDirectoryInContainer);
      mount.set_host_path(directory->string());
      mount.set_read_only(true);
    }
    on_allocated_();
    return grpc::Status::OK;
  }

 private:
  Allocations& allocations_;
  const std::function<void()> on_allocated_;
  std::atomic<int> streams_ = 0;
};

// Each call has a connection of its own, so that no back-off outlasts a restart of the kubelet.
template <typename Api, typename Request, typename Response>
absl::Status Call(const fs::path& socket,
                  grpc::Status (Api::Stub::*method)(grpc::ClientContext*, const Request&,
                                                    Response*),
                  const Request& request, Response& response, const std::stop_token& stop) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");
  arguments.SetMaxReceiveMessageSize(kListBytesMax);
  typename Api::Stub stub(grpc::CreateCustomChannel("unix:" + socket.string(),
                                                    grpc::InsecureChannelCredentials(), arguments));
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kCallTimeout);
  const std::stop_callback cancel(stop, [&context] { context.TryCancel(); });
  const grpc::Status status = (stub.*method)(&context, request, &response);
  if (status.ok()) return absl::OkStatus();
  return {static_cast<absl::StatusCode>(status.error_code()),
          absl::StrCat(socket.string(), ": ", text::Printable(status.error_message()))};
}

}  // namespace

class PluginServer::Impl {
 public:
  Impl(Allocations& allocations, std::function<void()> on_allocated)
      : service(allocations, std::move(on_allocated)) {}

  Service service;
  std::unique_ptr<grpc::Server> server;
};

absl::StatusOr<std::unique_ptr<PluginServer>> PluginServer::Start(
    const fs::path& socket, Allocations& allocations, std::function<void()> on_allocated) {
  const std::string what = "cannot listen on " + socket.string();
  // gRPC would not say why it cannot listen, so the likeliest cause is checked here.
  if (access(socket.parent_path().c_str(), W_OK | X_OK) != 0) {
    return absl::ErrnoToStatus(errno, what);
  }
  auto impl = std::make_unique<Impl>(allocations, std::move(on_allocated));
  impl->server = grpc::ServerBuilder()
                     .AddListeningPort("unix:" + socket.string(), grpc::InsecureServerCredentials())
                     .RegisterService(&impl->service)
                     .BuildAndStart();
  if (impl->server == nullptr) return absl::UnavailableError(what);
  return std::unique_ptr<PluginServer>(new PluginServer(std::move(impl)));
}

PluginServer::PluginServer(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

PluginServer::~PluginServer() {
  impl_->server->Shutdown(std::chrono::system_clock::now() + kTimeToFinishCalls);
}

bool PluginServer::watched() const { return impl_->service.watched(); }

absl::Status Register(const fs::path& kubelet_socket, const fs::path& plugin_socket,
                      const std::string& resource_name, const std::stop_token& stop) {
  v1beta1::RegisterRequest request;
  request.set_version("v1beta1");
  request.set_endpoint(plugin_socket.filename().string());
  request.set_resource_name(resource_name);
  request.mutable_options()->set_get_preferred_allocation_available(true);
  v1beta1::RegisterResponse response;
  using Api = v1beta1::Registration;
  return Call<Api>(kubelet_socket, &Api::Stub::Register, request, response, stop);
}

absl::StatusOr<Holders> ListHolders(const fs::path& pod_resources_socket,
                                    const std::string& resource_name, const std::stop_token& stop) {
  ::v1::ListResponse response;
  using Api = ::v1::PodResourcesLister;
  const absl::Status listed =
      Call<Api>(pod_resources_socket, &Api::Stub::List, ::v1::ListRequest(), response, stop);
  if (!listed.ok()) return listed;
  Holders holders;
  for (const auto& pod : response.pods()) {
    for (const auto& container : pod.containers()) {
      for (const auto& devices : container.devices()) {
        if (devices.resource_name() != resource_name) continue;
        for (const std::string& id : devices.ids()) {
          holders[id].insert(absl::StrCat(pod.namespace_(), "/", pod.name()));
        }
      }
    }
  }
  return holders;
}

}  // namespace weft::kubelet
