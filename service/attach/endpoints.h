#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <string>
#include <vector>

#include "service/attach/client.h"
#include "service/resources/catalog/lookup.h"
#include "service/resources/programs/program_endpoints.h"

namespace weft::attach {

// The endpoints whose programs are connected, and the events that those programs hear of them.
// Thread-safe. Methods that take a request answer it on success.
class Endpoints {
 public:
  using ResumeObserver = std::function<void(const EndpointInfo&)>;

  Endpoints(resources::ProgramEndpoints& program_endpoints, const resources::Lookup& lookup,
            ResumeObserver on_resuming)
      : program_endpoints_(program_endpoints),
        lookup_(lookup),
        on_resuming_(std::move(on_resuming)) {}

  Status Open(const ClientRequest& request, const OpenEndpoint& open);
  Status Close(const ClientRequest& request, const CloseEndpoint& close);
  Status IntroducePairs(const ClientRequest& request, const Introduce& introduce);
  Status PassOn(const ClientRequest& request, const Decline& decline);

  // Forgets the endpoints of an attachment that has ended.
  void Forget(AttachmentId attachment);

  // The resource manager may revoke a thing before its opener has recorded it here. So openers
  // hold revocations back, and revokers wait for them.
  [[nodiscard]] std::shared_lock<std::shared_mutex> HoldRevocations() {
    return std::shared_lock(opening_);
  }
  void AwaitOpeners() { const std::lock_guard barrier(opening_); }

  // Tells the program that the resource manager has let go of its endpoint.
  void Revoke(EndpointId id, const std::string& reason);
  void CloseBroken(EndpointId id, const std::string& reason);

 private:
  struct Entry {
    std::shared_ptr<Client> client;
    ShortName name;
    // Its doorbell and, if it has them, its wake hints and its bounce buffer, for its local peers.
    std::shared_ptr<const std::vector<UniqueFd>> files;
  };

  absl::StatusOr<EndpointInfo> Register(const AttachmentInfo& attachment, const OpenEndpoint& open,
                                        UplinkFiles uplink);
  Status IntroducePair(const ClientRequest& request, PairIds pair, uint64_t heard);
  // These require mutex_.
  Result<const Entry*> FindOwn(const ClientRequest& request, EndpointId id) const;
  // Returns null unless it is connected, in the request's fabric.
  const Entry* FindPeer(const ClientRequest& request, EndpointId id) const;
  Status SendIntroductions(PairIds pair, const Entry& from, const Entry& to);
  void Erase(AttachmentId attachment, EndpointId id);

  resources::ProgramEndpoints& program_endpoints_;
  const resources::Lookup& lookup_;
  const ResumeObserver on_resuming_;
  std::shared_mutex opening_;
  // The lock is also held to send an endpoint's first reply and its events, so that they keep their
  // order.
  std::mutex mutex_;
  std::map<EndpointId, Entry> entries_;
  std::set<std::pair<AttachmentId, EndpointId>> by_attachment_;
};

}  // namespace weft::attach
