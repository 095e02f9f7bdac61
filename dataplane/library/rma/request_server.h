#pragma once

#include <cstdint>
#include <span>

#include "dataplane/library/buffers/registered_memory.h"
#include "dataplane/library/core/endings.h"
#include "dataplane/library/core/operations.h"
#include "dataplane/library/messages/rendezvous.h"
#include "dataplane/library/rma/early_notices.h"

namespace weft {

// Carries out peers' requests on this program's registrations. Answers tells them how each ended.
class RequestServer {
 public:
  RequestServer(const EndpointSettings& settings, const Bindings& bindings, Operations& operations,
                Endings& endings, Rendezvous& rendezvous, RegistrationTable& registrations,
                EarlyNotices& early_notices)
      : settings_(settings),
        bindings_(bindings),
        operations_(operations),
        endings_(endings),
        rendezvous_(rendezvous),
        registrations_(registrations),
        early_notices_(early_notices) {}

  // Takes `count` ranges of request `id` off the front of a record. False if that is malformed.
  static bool OnRanges(PeerState& peer, uint64_t id, size_t count, ConstBytes& record);
  // False if the request is malformed.
  bool OnRequest(PeerState& peer, const Request& request, ConstBytes rest);
  // `peer` is null if the program must not hear of the write yet.
  void OnEarlyNotice(PeerState* peer, const EarlyNotice& notice);
  // The peer's operation has failed, so no notice of it will come.
  void OnAborted(const PeerState& peer, uint64_t id) {
    early_notices_.Remove(peer.address.endpoint, id);
  }

 private:
  Op& NewServed(PeerState& peer, const Request& request);
  Fault CheckBound(const Op& op) const;
  Fault CheckAllowed(const Op& op) const;
  // Makes the ranges the operation's payload, if every one of them allows the access.
  Fault OpenRanges(Op& op, std::span<const RemoteRange> ranges);
  bool Serve(PeerState& peer, Op& op, ConstBytes rest);

  const EndpointSettings& settings_;
  const Bindings& bindings_;
  Operations& operations_;
  Endings& endings_;
  Rendezvous& rendezvous_;
  RegistrationFinder registrations_;
  EarlyNotices& early_notices_;
};

}  // namespace weft
