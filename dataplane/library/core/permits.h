#pragma once

#include <cstdint>
#include <string>

#include "dataplane/formats/endpoint_counters.h"
#include "dataplane/library/core/bindings.h"
#include "dataplane/library/core/close_state.h"
#include "dataplane/library/core/endpoint_settings.h"

namespace weft {

// Spells one capability as the API and the command line do, such as "tagged".
std::string CapabilityName(Capabilities capability);

Status CheckInject(bool inject, uint64_t size);

// Returns kLatencyKinds for an operation whose latency is not sampled.
EndpointCounters::LatencyKind LatencyKindOf(Operation operation);

// Which calls an endpoint allows, and which of those may take the quick paths.
//
// After each tick, the first operation of each kind is timed. Sampling closes the quick path for
// that one call, so it costs the others nothing.
class Permits {
 public:
  Permits(const EndpointSettings& settings, const CloseState& close_state, const Bindings& bindings)
      : settings_(settings), close_state_(close_state), bindings_(bindings) {
    Update();
  }

  Status CheckAllowed(Capabilities capability, Classes classes) const;
  // Also checks that the operation has somewhere to report, unless it is `unheard`.
  Status CheckCall(Operation operation, bool tagged, bool unheard) const;

  // A quick send is shorter than this, and a quick receive finds fewer receives posted than this.
  // Both bounds are 0 while such calls may not be quick.
  uint32_t quick_send_bound(bool tagged) const { return quick_send_bound_[tagged]; }
  uint32_t quick_receive_bound(bool tagged) const { return quick_receive_bound_[tagged]; }
  bool allows_quick_copy(Operation operation) const {
    return operation == Operation::kRead ? quick_reads_ : quick_writes_;
  }
  // Call this whenever the bindings or the close state have changed.
  void Update();

  void WantSamples();
  // Whether this operation is the one of its kind to be timed.
  bool TakeSample(Operation operation);

 private:
  bool WantsSample(Operation operation) const {
    return (samples_wanted_ >> LatencyKindOf(operation) & 1) != 0;
  }

  uint32_t quick_send_bound_[2] = {};
  uint32_t quick_receive_bound_[2] = {};
  bool quick_reads_ = false;
  bool quick_writes_ = false;
  uint8_t samples_wanted_ = 0;  // It has a bit for each LatencyKind.
  const EndpointSettings& settings_;
  const CloseState& close_state_;
  const Bindings& bindings_;
};

}  // namespace weft
