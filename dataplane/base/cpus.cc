#include "dataplane/base/cpus.h"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>

#include "dataplane/base/text.h"

namespace weft {
namespace {

cpu_set_t AllowedCpus() {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  return allowed;
}

cpu_set_t Within(int node, const cpu_set_t& allowed) {
  cpu_set_t near{};
  // The list reads "0-23,48-71".
  std::ifstream list(Concat("/sys/devices/system/node/node", node, "/cpulist"));
  for (int first = 0; list >> first; list.ignore()) {
    int last = first;
    if (list.peek() == '-') list.ignore() >> last;
    for (int cpu = first; cpu <= last && cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &allowed)) CPU_SET(cpu, &near);
    }
  }
  return near;
}

}  // namespace

size_t UsableCpus() {
  const cpu_set_t allowed = AllowedCpus();
  uint64_t count = CPU_COUNT(&allowed);
  // Without a quota, the first word is "max".
  std::ifstream limit("/sys/fs/cgroup/cpu.max");
  if (uint64_t quota = 0, period = 0; limit >> quota >> period && period != 0) {
    count = std::min(count, quota / period);
  }
  return std::max<size_t>(count, 1);
}

std::optional<unsigned> ConfiningNumaNode() {
  unsigned node = 0;
  if (getcpu(nullptr, &node) != 0) return std::nullopt;
  const cpu_set_t allowed = AllowedCpus();
  const cpu_set_t near = Within(static_cast<int>(node), allowed);
  return CPU_EQUAL(&near, &allowed) ? std::optional(node) : std::nullopt;
}

bool PinThreadToNumaNode(int node) {
  const cpu_set_t near = Within(node, AllowedCpus());
  return CPU_COUNT(&near) != 0 && sched_setaffinity(0, sizeof near, &near) == 0;
}

}  // namespace weft
