#pragma once

#include <functional>

#include "dataplane/library/channel/credit_pool.h"
#include "dataplane/library/channel/sleep_state.h"
#include "dataplane/library/endpoint/arrivals.h"
#include "dataplane/library/endpoint/pairings.h"
#include "dataplane/library/endpoint/starter.h"
#include "dataplane/library/messages/receive_calls.h"
#include "dataplane/library/mover/bounce_buffer.h"
#include "dataplane/library/mover/peer_regions.h"
#include "dataplane/library/rma/grants.h"
#include "dataplane/library/rma/rma_calls.h"

namespace weft {

// What an endpoint borrows from its attachment. All of it outlives the endpoint.
struct EndpointResources {
  const Mapping* uplink = nullptr;
  int uplink_fd = -1;
  int doorbell = -1;
  int epoll = -1;  // An empty set, for the endpoint's own use.
  Mailbox* mailbox = nullptr;
  WakeHints* wake_hints = nullptr;  // It may be null.
  int bounce_buffer_fd = -1;        // Without it, each pair makes do with its own.
  Trimmer* trimmer = nullptr;       // It may be null.
  RegionDirectory* regions = nullptr;
  RegistrationTable* registrations = nullptr;
  DomainLock* domain_lock = nullptr;  // Null unless the domain is thread-safe.
  // Asks the gateway for a Pairing. It never blocks, and the request may be lost.
  std::function<void(EndpointId)> ask_for_introduction;
};

// All the parts of one endpoint. Each is given the parts that it calls, and those always stand
// above it here. No part sees this struct. Three narrow callbacks go the other way: readers tell
// Arrivals what they read, Peers has Connect equip a new peer, and counters start what they
// trigger.
struct EndpointParts {
  EndpointParts(EndpointSettings given_settings, EndpointResources given_resources);
  EndpointParts(const EndpointParts&) = delete;
  EndpointParts& operator=(const EndpointParts&) = delete;

  QuickPaths quick_paths() {
    return {bindings, permits, ordering, operations, peers, reports, matchers, receives};
  }

  const EndpointSettings settings;
  const EndpointResources resources;
  const UplinkLayout layout{*resources.uplink};
  EndpointCounters& statistics = layout.counters();
  CloseState close_state;
  Chores chores;

  // Channels.
  PairedChannels paired{resources.epoll, resources.doorbell, resources.wake_hints};
  SleepState sleep{layout.header().library_sleep_flag, paired, chores};
  UplinkWriter uplink_writer{layout, resources.uplink_fd, resources.doorbell, resources.trimmer};
  LibraryRoutes routes{layout, resources.uplink_fd};
  CreditPools credits{settings.max_unexpected_bytes};
  UplinkReader uplink_reader{layout, uplink_writer, routes};

  // What the movers share.
  SharedBounceBuffer bounce_buffer{resources.trimmer, resources.bounce_buffer_fd};
  PeerRegions peer_regions{settings.address.endpoint, paired, sleep};
  RegionFinder regions{*resources.regions};
  GatewayCopies copies{layout, resources.uplink_fd, uplink_writer.ring(), routes,
                       resources.trimmer};
  GatewayAtomics atomics{uplink_writer.ring(), routes};

  // What all operations have in common.
  Bindings bindings{settings, resources.domain_lock};
  Permits permits{settings, close_state, bindings};
  Operations operations{settings};
  Peers peers{settings, close_state, chores, std::bind_front(&EndpointParts::Connect, this)};
  Reports reports{settings, close_state, bindings, peers, chores, statistics};
  Ordering ordering{peers, chores, settings.ordered};
  SendBacklog backlog{peers, close_state, statistics.stalled_on_peer};
  StallWatch stalls{layout.header().stall};
  Matchers matchers;
  Answers answers{close_state, bindings, peers, reports, backlog};
  Endings endings{settings.name, {operations, peers, ordering, backlog, matchers, copies, atomics},
                  reports,       answers,
                  stalls,        chores};

  // Messages.
  UnexpectedMessages unexpected{settings, peers, statistics};
  Rendezvous rendezvous{close_state, operations, peers, backlog, endings};
  Sends sends{settings.inline_threshold, regions, backlog, endings};
  Receives receives{close_state, bindings, operations, peers,     reports,
                    endings,     matchers, unexpected, rendezvous};
  ReceiveCalls receive_calls{settings, close_state, bindings,   permits, operations,
                             peers,    matchers,    unexpected, receives};

  // Reads, writes and atomics.
  Grants grants{settings, bindings, permits, layout};
  Requests requests{operations, peers, reports, backlog, endings};
  EarlyNotices early_notices{layout, peers};
  RequestServer request_server{
      settings, bindings, operations, endings, rendezvous, *resources.registrations, early_notices};
  RegionOperations region_operations{peers, ordering, endings, requests, copies, atomics};
  RmaCalls rma_calls{settings, bindings, permits, operations, peers, ordering, reports, routes};

  // What routes work among the others.
  Connector connector{settings, close_state, bindings, peers, reports, backlog};
  Presence presence{bindings, operations, peers,     reports, backlog,
                    endings,  receives,   connector, paired};
  Starter starter{peers,   ordering,
                  backlog, endings,
                  regions, {sends, receives, rendezvous, requests, region_operations, answers}};
  Arrivals arrivals{settings,
                    close_state,
                    operations,
                    peers,
                    endings,
                    quick_paths(),
                    {receives, rendezvous, requests, request_server, region_operations, connector,
                     presence, copies, atomics}};
  Pairings pairings{settings, close_state, bindings, peers, reports, presence, paired, arrivals};

 private:
  // Chooses a new peer's channel and mover.
  Status Connect(PeerState& peer, bool direct);
};

}  // namespace weft
