#include "dataplane/library/client/meter.h"

#include <fcntl.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string>

#include "dataplane/base/clock.h"
#include "dataplane/base/fork.h"
#include "dataplane/library/client/attachment.h"
#include "weft/host_process.h"

namespace weft::internal {
namespace {

// False if it cannot be told.
bool IsFreeOfSeccomp() {
  constexpr size_t kMaxStatusBytes = 16 * kKiB;
  const DescriptorGuard guard;
  const PrivateFd file(UniqueFd(open("/proc/thread-self/status", O_RDONLY | O_CLOEXEC)));
  std::string status(kMaxStatusBytes, '\0');
  return file.valid() && read(file.get(), status.data(), status.size()) > 0 &&
         status.find("\nSeccomp:\t0\n") != std::string::npos;
}

Meter ChooseMeter() {
  const char* asked = std::getenv("WEFT_PROFILE_COUNTER");
  if (asked == nullptr || *asked == '\0') {
    // A filter may answer perf_event_open by killing the process, and there is no way to ask it.
    return IsFreeOfSeccomp() ? Meter::kCpuCycles : Meter::kClock;
  }
  const auto* name = std::ranges::find(kMeterNames, asked);
  return name != std::end(kMeterNames) ? static_cast<Meter>(name - kMeterNames) : Meter::kClock;
}

// Invalid if the kernel refuses.
PrivateFd OpenEvent(Meter meter) {
  perf_event_attr event{};
  event.size = sizeof event;
  if (meter == Meter::kCpuCycles) {
    event.type = PERF_TYPE_HARDWARE;
    event.config = PERF_COUNT_HW_CPU_CYCLES;
  } else {
    event.type = PERF_TYPE_SOFTWARE;
    event.config = PERF_COUNT_SW_TASK_CLOCK;
  }
  // A counter that took turns with others would miss calls. A pinned one fails its reads instead.
  event.pinned = 1;
  // All that a process without privileges may ask for.
  event.exclude_kernel = 1;
  event.exclude_hv = 1;
  const DescriptorGuard guard;
  return PrivateFd(
      UniqueFd(static_cast<int>(syscall(SYS_perf_event_open, &event, /*pid=*/0,
                                        /*cpu=*/-1, /*group_fd=*/-1, PERF_FLAG_FD_CLOEXEC))));
}

Reading ReadClock() {
  const Duration time = Now().time_since_epoch();
  return {Meter::kClock, static_cast<uint64_t>(time.count())};
}

class ThreadMeter {
 public:
  ThreadMeter() {
    if (meter_ != Meter::kClock) event_ = OpenEvent(meter_);
  }

  bool inherited() const { return process_.inherited(); }

  Reading Read() {
    if (event_.valid()) {
      uint64_t ticks = 0;
      const CancellationHeld held;
      if (read(event_.get(), &ticks, sizeof ticks) == sizeof ticks) return {meter_, ticks};
      event_.Reset();
    }
    return ReadClock();
  }

 private:
  const ProcessStamp process_;
  const Meter meter_ = ChooseMeter();
  PrivateFd event_;
};

// Other destructors may call the library after the thread's meter has gone.
thread_local bool thread_is_ending = false;

struct MeterOwner {
  ~MeterOwner() {
    thread_is_ending = true;
    Drop(meter);
  }

  std::unique_ptr<ThreadMeter> meter;
};

}  // namespace

Reading ReadMeter() {
  if (thread_is_ending) return ReadClock();
  thread_local MeterOwner owner;
  if (owner.meter == nullptr || owner.meter->inherited()) {
    Drop(owner.meter);
    owner.meter = std::make_unique<ThreadMeter>();
  }
  return owner.meter->Read();
}

}  // namespace weft::internal
