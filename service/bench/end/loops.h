// This folder is the program weftd-bench, which is one end of a benchmark. The leader times, and
// tells the follower what comes next. Every failure throws weft::Error.
//
// May use: api/include, dataplane/base, service/bench.
#pragma once

#include "service/bench/end/messenger.h"
#include "service/bench/end_protocol.h"

namespace weft::bench {

// Returns how many bytes each of a Messenger's buffers must hold.
size_t BufferBytesFor(uint64_t largest_size);

// Checks payloads, then times round trips for `duration`, and then a stream for as long.
Figures Measure(Messenger& messenger, uint64_t size, Duration duration);
void Dismiss(Messenger& messenger);

// Does as the leader says, until it is dismissed.
void Follow(Messenger& messenger);

}  // namespace weft::bench
