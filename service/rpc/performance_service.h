#pragma once

#include <memory>

namespace grpc {
class Service;
}  // namespace grpc

namespace weft::resources {
class Provisioner;
}  // namespace weft::resources

namespace weft {

class Benchmarks;

namespace rpc {

class Gatekeeper;

// Makes weft.v1.PerformanceService. All arguments must outlive it.
std::unique_ptr<grpc::Service> MakePerformanceService(Gatekeeper& gatekeeper,
                                                      resources::Provisioner& provisioner,
                                                      Benchmarks& benchmarks);

}  // namespace rpc
}  // namespace weft
