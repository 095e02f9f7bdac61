#include <sched.h>

#include <fstream>

#include "dataplane/base/text.h"
#include "dataplane/link/rdma/rdma_reader.h"

namespace weft {

bool PinThreadToNumaNode(int node) {
  cpu_set_t allowed;
  if (node < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return false;

  cpu_set_t near;
  CPU_ZERO(&near);
  // The list reads "0-23,48-71".
  std::ifstream list(Concat("/sys/devices/system/node/node", node, "/cpulist"));
  for (int first = 0; list >> first; list.ignore()) {
    int last = first;
    if (list.peek() == '-') list.ignore() >> last;
    for (int cpu = first; cpu <= last && cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &allowed)) CPU_SET(cpu, &near);
    }
  }
  return CPU_COUNT(&near) != 0 && sched_setaffinity(0, sizeof near, &near) == 0;
}

}  // namespace weft
