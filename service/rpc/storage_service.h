#pragma once

#include <memory>

namespace grpc {
class Service;
}  // namespace grpc

namespace weft::resources {
class Backups;
class SetAsideRegions;
}  // namespace weft::resources

namespace weft {

namespace rpc {

class Gatekeeper;

// Makes weft.v1.StorageService. Its arguments must outlive it.
std::unique_ptr<grpc::Service> MakeStorageService(Gatekeeper& gatekeeper,
                                                  resources::SetAsideRegions& set_aside,
                                                  resources::Backups& backups);

}  // namespace rpc
}  // namespace weft
