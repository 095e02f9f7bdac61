#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "dataplane/base/fork.h"
#include "dataplane/formats/attach_protocol.h"
#include "dataplane/library/channel/pairing.h"
#include "weft/status.h"

namespace weft::internal {

// The endpoints of this node that an attachment's own are paired with. Each costs one descriptor,
// however many of ours talk to it. Its owner serialises calls.
//
// The attachment's thread watches their doorbells for the hang-up that tells of an end. Endpoints
// cannot: all who ring one doorbell share one open file, and Linux lets a file lie in only 100
// nested epoll sets, as an endpoint's set is in a program with an event loop.
class Neighbours {
 public:
  Status Open();
  // This turns readable when ForEachEnded has news.
  int fd() const { return epoll_->get(); }

  // Makes a pairing from an introduction and those of its descriptors that found room.
  Result<Pairing> Pair(const attach::Introduction& introduction, std::span<PrivateFd> fds);
  // Calls tell(ours, theirs) once for each pair whose other end has closed or died.
  void ForEachEnded(const std::function<void(EndpointId, EndpointId)>& tell);

 private:
  struct Entry {
    std::weak_ptr<Neighbour> neighbour;
    std::vector<EndpointId> paired;  // Our endpoints.
  };

  Result<std::shared_ptr<Neighbour>> FindOrAdd(const attach::Introduction& introduction,
                                               std::span<PrivateFd> fds);

  std::shared_ptr<PrivateFd> epoll_;  // Each neighbour leaves the set as it goes, on any thread.
  std::map<EndpointId, Entry> entries_;
  size_t sweep_at_ = 0;  // Unused entries are dropped when there are this many in all.
};

}  // namespace weft::internal
