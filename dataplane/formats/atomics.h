// How an atomic is described, and how an endpoint has a gateway apply one exactly once.
//
// The target's gateway keeps a *session* for each endpoint that sends it atomics: a random number,
// the serial that it executes next, and the results that the endpoint may not have yet. The library
// repeats what is unanswered, in order, whenever its route comes back. The gateway answers:
//
//   a session other than the endpoint's    kOutcomeUnknown and the right one; executes nothing
//   a serial that it has executed          the stored result
//   the next serial                        executes it; any result but kTryAgain moves it on
//   a later serial                         kTryAgain
//
// So a gateway may forget a session at any time, and one that is killed forgets them all. The
// library then fails what it had sent before, and sends the rest again.
#pragma once

#include <cstddef>
#include <cstdint>

#include "dataplane/formats/uplink_records.h"
#include "weft/atomic.h"
#include "weft/types.h"

namespace weft {

// How far an endpoint's `serial` at one gateway may be ahead of its `settled`.
inline constexpr uint64_t kAtomicWindow = 64;

// Says which atomic to apply, to a library or to a gateway. It comes from a peer, so check it
// first.
struct AtomicSpec {
  AtomicOp op = AtomicOp::kSum;
  DataType type = DataType::kUint64;
  uint8_t fetches = 0;

  constexpr bool valid() const {
    return IsValid(op, type) && (fetches != 0 || (op != AtomicOp::kRead && !Compares(op)));
  }
  constexpr Access needs() const {
    if (op == AtomicOp::kRead) return Access::kRead;
    return fetches != 0 ? Access::kReadWrite : Access::kWrite;
  }
  // The size of the operands and the compare values together, for `size` bytes of the target.
  constexpr size_t InputBytes(size_t size) const {
    if (op == AtomicOp::kRead) return 0;
    return Compares(op) ? 2 * size : size;
  }
  // Whether a range holds whole elements, where the processor can change each atomically.
  constexpr bool Aligned(uint64_t address, uint64_t size) const {
    return (address | size) % SizeOf(type) == 0;
  }
};

struct AtomicCommand {
  CommandId id = 0;
  RouteId route = 0;
  AtomicSpec spec;
  uint8_t ranges = 0;  // This many RemoteRanges follow. All are checked before any is changed.
  EndpointId remote_endpoint = 0;  // The endpoint whose grants their keys open, or 0 for regions.
  uint64_t session = 0;            // It is 0 until the gateway has named one.
  uint64_t serial = 0;
  uint64_t settled = 0;  // Lower serials are never sent again, so their results may be forgotten.
};

struct AtomicResult {
  CommandId id = 0;
  uint64_t session = 0;  // With kOutcomeUnknown, it is the session to use from now on.
  // The errors are those of a CommandResult, and kInvalidArgument for a bad spec or alignment.
  // kTryAgain does not say whether the atomic was executed.
  ErrorCode error = ErrorCode::kOk;
  uint8_t reserved[7] = {};
};

}  // namespace weft
