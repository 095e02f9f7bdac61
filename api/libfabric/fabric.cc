#include "api/libfabric/fabric.h"

#include <mutex>
#include <vector>

#include "api/libfabric/completion_queue.h"
#include "api/libfabric/counter.h"
#include "api/libfabric/domain.h"
#include "api/libfabric/event_queue.h"
#include "api/libfabric/listener.h"
#include "api/libfabric/tables.h"
#include "api/libfabric/wait.h"

namespace weft::fi {
namespace {

constexpr auto kFabricBase = BaseTable(Entry<&Fabric::Close>::Call);
constexpr OpsTable<fi_ops_fabric> kFabricOps({
    .domain = Entry<&FiDomain::Open>::Call,
    .passive_ep = Entry<&Listener::Open>::Call,
    .eq_open = Entry<&FiEventQueue::Open>::Call,
    .wait_open = Entry<&WaitSet::Open>::Call,
    .trywait = Entry<&Fabric::TryWait>::Call,
    .domain2 = Entry<&FiDomain::OpenWithFlags>::Call,
});

FiWaitable* AsWaitable(fid_t descriptor) {
  if (auto* queue = AsIf<FiCompletionQueue>(descriptor)) return queue;
  if (auto* counter = AsIf<FiCounter>(descriptor)) return counter;
  return AsIf<FiEventQueue>(descriptor);
}

}  // namespace

Fabric::Fabric(const fi_fabric_attr& attributes, void* context)
    : fid_fabric{{FI_CLASS_FABRIC, context, kFabricBase.get()},
                 kFabricOps.get(),
                 attributes.api_version},
      name_(attributes.name) {}

int Fabric::Open(fi_fabric_attr* attributes, fid_fabric** result, void* context) {
  *result = new Fabric(*attributes, context);
  return 0;
}

int Fabric::Close() {
  if (users() > 0) return Refuse(FI_EBUSY, "the fabric still has open objects; close them first");
  delete this;
  return 0;
}

int Fabric::TryWait(fid_t* descriptors, int count) {
  std::vector<FiWaitable*> all;
  std::vector<std::unique_lock<std::recursive_mutex>> locks;
  for (int i = 0; i < count; ++i) {
    if (auto* set = AsIf<WaitSet>(descriptors[i])) {
      locks.push_back(set->Collect(all));
    } else if (FiWaitable* one = AsWaitable(descriptors[i]); one != nullptr && one->can_wait()) {
      all.push_back(one);
    } else {
      return Refuse(FI_EINVAL, "fi_trywait takes only objects that have a wait object");
    }
  }
  return PrepareToSleep(all) == Readiness::kArmed ? 0 : -FI_EAGAIN;
}

}  // namespace weft::fi
