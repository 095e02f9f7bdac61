// The two ends' parts. The leader times, and tells the follower what comes next. Every failure
// throws weft::Error.
#pragma once

#include "service/bench/end/messenger.h"
#include "service/bench/end_protocol.h"

namespace weft::bench {

// What each of a Messenger's buffers must hold.
size_t BufferBytesFor(uint64_t largest_size);

// Checks payloads, then times round trips for `duration`, and then a stream for as long.
Figures Measure(Messenger& messenger, uint64_t size, Duration duration);
void Dismiss(Messenger& messenger);

// Does as the leader says, until it is dismissed.
void Follow(Messenger& messenger);

}  // namespace weft::bench
