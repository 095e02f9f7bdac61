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

class Gatekeeper;
class NodeReport;
class TransferRunner;

// weft.v1.GatewayService. All six must outlive it.
std::unique_ptr<grpc::Service> MakeGatewayService(Gatekeeper& gatekeeper, Provisioner& provisioner,
                                                  TransferRunner& transfers, const NodeReport& node,
                                                  const Doctor& doctor, Peering& peering);

}  // namespace rpc
}  // namespace weft
