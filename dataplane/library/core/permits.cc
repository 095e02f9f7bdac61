#include "dataplane/library/core/permits.h"

#include <bit>
#include <utility>

#include "dataplane/base/check.h"
#include "dataplane/base/text.h"

namespace weft {
namespace {

Capabilities CapabilityFor(Operation operation, bool tagged) {
  if (operation <= Operation::kReceive) {
    return tagged ? Capabilities::kTagged : Capabilities::kMessages;
  }
  return operation <= Operation::kWrite ? Capabilities::kRma : Capabilities::kAtomics;
}

}  // namespace

std::string CapabilityName(Capabilities capability) {
  constexpr std::string_view kNames[] = {"messages", "tagged", "rma", "atomics"};
  const auto bit = static_cast<size_t>(std::countr_zero(static_cast<uint32_t>(capability)));
  return bit < std::size(kNames) ? std::string(kNames[bit]) : Concat("bit ", bit);
}

Status CheckInject(bool inject, uint64_t size) {
  if (!inject || size <= kMaxInjectBytes) return {};
  return {ErrorCode::kInvalidArgument,
          Concat("an inject has ", kMaxInjectBytes, " bytes at most, not ", size)};
}

EndpointCounters::LatencyKind LatencyKindOf(Operation operation) {
  switch (operation) {
    case Operation::kSend:
      return EndpointCounters::kSend;
    case Operation::kRead:
      return EndpointCounters::kRead;
    case Operation::kWrite:
      return EndpointCounters::kWrite;
    case Operation::kAtomic:
    case Operation::kFetchAtomic:
      return EndpointCounters::kAtomic;
    default:
      return EndpointCounters::kLatencyKinds;
  }
}

Status Permits::CheckAllowed(Capabilities capability, Classes classes) const {
  WEFT_RETURN_IF_ERROR(close_state_.CheckOpen());
  if (!Includes(settings_.capabilities, capability)) {
    return {ErrorCode::kPermissionDenied,
            Concat(settings_.name, " was made without the capability \"",
                   CapabilityName(capability), "\"")};
  }
  if (Includes(settings_.classes, classes)) return {};
  const auto missing = static_cast<uint32_t>(classes) & ~static_cast<uint32_t>(settings_.classes);
  return {ErrorCode::kPermissionDenied, Concat(settings_.name, " was made without the class \"",
                                               kClassNames[std::countr_zero(missing)], "\"")};
}

Status Permits::CheckCall(Operation operation, bool tagged, bool unheard) const {
  const size_t index = ClassIndexOf(operation);
  WEFT_RETURN_IF_ERROR(CheckAllowed(CapabilityFor(operation, tagged), ClassAt(index)));
  const Binding& binding = bindings_.Of(operation);
  if (unheard || binding.queue != nullptr || binding.counter != nullptr) return {};
  return {ErrorCode::kInvalidArgument,
          Concat(settings_.name, " has neither a queue nor a counter bound for the class \"",
                 kClassNames[index], "\"")};
}

void Permits::Update() {
  const auto quick = [this](Operation operation, bool tagged) {
    return !WantsSample(operation) && CheckCall(operation, tagged, false).ok();
  };
  for (const bool tagged : {false, true}) {
    quick_send_bound_[tagged] =
        quick(Operation::kSend, tagged) ? settings_.inline_threshold + 1 : 0;
    quick_receive_bound_[tagged] =
        quick(Operation::kReceive, tagged) ? settings_.receive_queue_size : 0;
  }
  quick_reads_ = quick(Operation::kRead, false);
  quick_writes_ = quick(Operation::kWrite, false);
}

void Permits::WantSamples() {
  constexpr uint8_t kAll = (1 << EndpointCounters::kLatencyKinds) - 1;
  if (std::exchange(samples_wanted_, kAll) != kAll) Update();
}

bool Permits::TakeSample(Operation operation) {
  if (!WantsSample(operation)) return false;
  samples_wanted_ &= ~(1 << LatencyKindOf(operation));
  Update();
  return true;
}

}  // namespace weft
