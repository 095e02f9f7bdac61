// Calls of the gRPC API, for the figures of scale: --loop=get, growth, fabrics or connect.

#include <grpcpp/grpcpp.h>

#include <map>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "tests/bench/pair.h"
#include "weft/v1/gateway.grpc.pb.h"

ABSL_FLAG(std::string, gateway, "", "HOST:PORT of a --dev gateway");
ABSL_FLAG(std::string, other_gateway, "", "That of a second one, for growth and connect");
ABSL_FLAG(uint64_t, first, 0, "For fabrics and connect: the number of the first fabric");

namespace weft::bench {
namespace {

constexpr const char* kDomain = "fabrics/default/domains/default";

class Gateway {
 public:
  explicit Gateway(const std::string& address)
      : stub_(grpc::CreateChannel(address, grpc::InsecureChannelCredentials())) {}

  uint64_t endpoints() const { return endpoints_; }

  void CreateEndpoint() {
    v1::CreateEndpointRequest request;
    request.set_parent(kDomain);
    request.set_endpoint_id(EndpointId(endpoints_++));
    request.mutable_endpoint();
    Call(&Stub::CreateEndpoint, request);
  }

  void GetAnyEndpoint() {
    v1::GetEndpointRequest request;
    request.set_name(std::string(kDomain) + "/endpoints/" + EndpointId(random_() % endpoints_));
    Call(&Stub::GetEndpoint, request);
  }

  void GetDomain() {
    v1::GetDomainRequest request;
    request.set_name(kDomain);
    Call(&Stub::GetDomain, request);
  }

  void CreateFabric(const std::string& id) {
    v1::CreateFabricRequest request;
    request.set_fabric_id(id);
    request.mutable_fabric();
    Call(&Stub::CreateFabric, request);
  }

  void Ping(const std::string& address, const std::string& fabric) {
    v1::PingRequest request;
    request.set_address(address);
    request.set_fabric("fabrics/" + fabric);
    Call(&Stub::Ping, request);
  }

 private:
  using Stub = v1::GatewayService::Stub;

  static std::string EndpointId(uint64_t number) { return "e" + std::to_string(number); }

  template <typename Request, typename Response>
  void Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
            const Request& request) {
    grpc::ClientContext context;
    Response response;
    const grpc::Status status = (stub_.*method)(&context, request, &response);
    if (!status.ok()) throw std::runtime_error(status.error_message());
  }

  Stub stub_;
  uint64_t endpoints_ = 0;
  std::minstd_rand random_;
};

// On a connection that is already open.
void Get(const Workload& workload) {
  Gateway gateway(absl::GetFlag(FLAGS_gateway));
  std::vector<double> times(workload.count);
  for (double& time : times) time = SecondsOf([&] { gateway.GetDomain(); });
  std::printf("%g\n", Median(times));
}

// Gives one gateway a tenth of `depth` endpoints and the other all, then calls them in turn. Prints
// the median Create on each, then the median Get.
void Growth(const Workload& workload) {
  Gateway small(absl::GetFlag(FLAGS_gateway));
  Gateway large(absl::GetFlag(FLAGS_other_gateway));
  while (small.endpoints() < workload.depth / 10) small.CreateEndpoint();
  while (large.endpoints() < workload.depth) large.CreateEndpoint();
  for (const auto call : {&Gateway::CreateEndpoint, &Gateway::GetAnyEndpoint}) {
    std::vector<double> small_times;
    std::vector<double> large_times;
    while (small_times.size() < workload.count) {
      small_times.push_back(SecondsOf([&] { (small.*call)(); }));
      large_times.push_back(SecondsOf([&] { (large.*call)(); }));
    }
    std::printf("%g %g\n", Median(small_times), Median(large_times));
  }
}

std::string FabricId(uint64_t index) {
  return "f" + std::to_string(absl::GetFlag(FLAGS_first) + index);
}

// Makes `count` fabrics, and prints nothing.
void Fabrics(const Workload& workload) {
  Gateway gateway(absl::GetFlag(FLAGS_gateway));
  for (uint64_t i = 0; i < workload.count; ++i) gateway.CreateFabric(FabricId(i));
}

// Connects the two gateways in `count` of those fabrics, and prints nothing.
void Connect(const Workload& workload) {
  Gateway gateway(absl::GetFlag(FLAGS_gateway));
  for (uint64_t i = 0; i < workload.count; ++i) {
    gateway.Ping(absl::GetFlag(FLAGS_other_gateway), FabricId(i));
  }
}

void Run(const Workload& workload) {
  const std::map<std::string, void (*)(const Workload&)> loops = {
      {"get", Get}, {"growth", Growth}, {"fabrics", Fabrics}, {"connect", Connect}};
  if (!loops.contains(workload.loop)) throw std::invalid_argument("no such --loop");
  loops.at(workload.loop)(workload);
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) { return weft::bench::Main(argc, argv, weft::bench::Run); }
