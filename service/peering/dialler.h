// Makes the handshakes that the poller asks for. All are under way at once, on one thread.
#pragma once

#include <grpcpp/completion_queue.h>

#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "service/peering/peer_client.h"

namespace weft::peering {

class Dialler {
 public:
  Dialler(Poller& poller, ResourceManager& resources, GatewayIdentity self,
          const PeerPolicy& policy);
  ~Dialler();

  void Stop();

 private:
  struct Dial;

  absl::Status Begin(FabricId fabric, const IpPort& peer);
  void Finish(Dial& dial);
  void Fail(FabricId fabric, const IpPort& peer, const absl::Status& cause);
  void Run();

  Poller& poller_;
  ResourceManager& resources_;
  const GatewayIdentity self_;
  const PeerPolicy& policy_;
  grpc::CompletionQueue completions_;
  std::mutex mutex_;
  std::map<void*, std::unique_ptr<Dial>> dials_;  // At most one for each of the poller's peers.
  std::once_flag stopped_;
  std::thread thread_;
};

}  // namespace weft::peering
