#pragma once

#include <memory>

namespace grpc {
class Service;
}  // namespace grpc

namespace weft {

class Benchmarks;
class Provisioner;

namespace rpc {

class Gatekeeper;

// weft.v1.PerformanceService. All three must outlive it.
std::unique_ptr<grpc::Service> MakePerformanceService(Gatekeeper& gatekeeper,
                                                      Provisioner& provisioner,
                                                      Benchmarks& benchmarks);

}  // namespace rpc
}  // namespace weft
