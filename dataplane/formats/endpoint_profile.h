// An endpoint's part of its fabric's profile, in the second half of its uplink's first page.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string_view>

#include "dataplane/base/statistic.h"
#include "dataplane/formats/uplink_layout.h"

namespace weft {

// The kinds of calls into the library. The numbers are stable.
enum class CallKind : uint8_t {
  kSend = 0,
  kReceive = 1,
  kPeek = 2,
  kRead = 3,
  kWrite = 4,
  kAtomic = 5,
  kCancel = 6,
  kGrant = 7,
  kRevoke = 8,
  kPoll = 9,  // A poll that returned completions.
  kEmptyPoll = 10,
  kWait = 11,
  kCounterRead = 12,
  kCounterWait = 13,
  kEventPoll = 14,
  kEventWait = 15,
};
inline constexpr std::string_view kCallKindNames[] = {
    "send",         "receive",      "peek",       "read",      "write",      "atomic",
    "cancel",       "grant",        "revoke",     "poll",      "empty_poll", "wait",
    "counter_read", "counter_wait", "event_poll", "event_wait"};

// What measures a call. The numbers are stable.
enum class Meter : uint8_t {
  kCpuCycles = 0,  // The thread's cycles in user mode, by a hardware counter.
  kTaskClock = 1,  // The nanoseconds for which the thread ran, by a software event.
  kClock = 2,      // Nanoseconds of CLOCK_MONOTONIC.
};
inline constexpr std::string_view kMeterNames[] = {"cpu-cycles", "task-clock", "clock"};

constexpr std::string_view UnitOf(Meter meter) {
  return meter == Meter::kCpuCycles ? "cycles" : "nanoseconds";
}

// The array has room for values of its enums that later releases add.
struct EndpointProfile {
  static constexpr size_t kOffset = 2 * kKiB;
  static constexpr size_t kMeterSlots = 4;
  static constexpr size_t kKindSlots = 24;

  struct Cost {
    Statistic calls;
    Statistic ticks;  // In the meter's unit.
  };

  static EndpointProfile& In(const Mapping& uplink) { return uplink.At<EndpointProfile>(kOffset); }

  // The gateway alone writes it. Every call reads it, so it shares its cache line with nothing.
  alignas(64) std::atomic<uint32_t> wanted;
  // The library alone writes these, and never clears them. The indices are Meter and CallKind.
  alignas(64) Cost costs[kMeterSlots][kKindSlots];
};
static_assert(sizeof(UplinkHeader) <= EndpointProfile::kOffset);
static_assert(EndpointProfile::kOffset + sizeof(EndpointProfile) <= UplinkLayout::kCountersOffset);
static_assert(std::size(kMeterNames) <= EndpointProfile::kMeterSlots);
static_assert(std::size(kCallKindNames) <= EndpointProfile::kKindSlots);

}  // namespace weft
