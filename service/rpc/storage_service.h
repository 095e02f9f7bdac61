#pragma once

#include <memory>

namespace grpc {
class Service;
}  // namespace grpc

namespace weft {

class ResourceManager;

namespace rpc {

class Gatekeeper;

// weft.v1.StorageService. Both must outlive it.
std::unique_ptr<grpc::Service> MakeStorageService(Gatekeeper& gatekeeper,
                                                  ResourceManager& resources);

}  // namespace rpc
}  // namespace weft
