// How an endpoint closes. Completed sends lie in the outbox or in a local peer's ring by then, so
// it need not wait for their receivers.
#pragma once

#include "dataplane/library/endpoint/endpoint_parts.h"
#include "dataplane/library/endpoint/progress_loop.h"

namespace weft {

// Stops taking part, and leaves completed sends to the gateway, which may touch the buffers of
// unfinished operations until the loop is disconnected. With `report`, those operations complete.
Status CloseEndpoint(EndpointParts& parts, ProgressLoop& loop, Timeout linger, bool report);

// Call this after CloseEndpoint and the gateway's answer. It fails if some completed sends are in
// no gateway's care.
Status CheckHandedOver(EndpointParts& parts);

}  // namespace weft
