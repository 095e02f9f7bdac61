#pragma once

#include <memory>

namespace grpc {
class Service;
}  // namespace grpc

namespace weft {

class Doctor;
class Peering;
class Provisioner;

namespace rpc {

class NodeReport;
class TransferRunner;

// weft.v1.GatewayService. All five must outlive it.
std::unique_ptr<grpc::Service> MakeGatewayService(Provisioner& provisioner,
                                                  TransferRunner& transfers, const NodeReport& node,
                                                  const Doctor& doctor, Peering& peering);

}  // namespace rpc
}  // namespace weft
