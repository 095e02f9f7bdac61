#pragma once

#include <memory>

namespace grpc {
class Service;
}  // namespace grpc

namespace weft::resources {
class Provisioner;
class RegionStreams;
}  // namespace weft::resources

namespace weft {

class Doctor;
class Peering;

namespace transfers {
class TransferRunner;
}  // namespace transfers

namespace rpc {

class Gatekeeper;
class NodeReport;

// Makes weft.v1.GatewayService. All arguments must outlive it.
std::unique_ptr<grpc::Service> MakeGatewayService(Gatekeeper& gatekeeper,
                                                  resources::Provisioner& provisioner,
                                                  resources::RegionStreams& streams,
                                                  transfers::TransferRunner& transfers,
                                                  const NodeReport& node_report,
                                                  const Doctor& doctor, Peering& peering);

}  // namespace rpc
}  // namespace weft
