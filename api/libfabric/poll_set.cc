#include "api/libfabric/poll_set.h"

#include <algorithm>

#include "api/libfabric/completion_queue.h"
#include "api/libfabric/counter.h"
#include "api/libfabric/domain.h"
#include "api/libfabric/tables.h"

namespace weft::fi {
namespace {

constexpr auto kPollSetBase = BaseTable(Entry<&PollSet::Close>::Call);
constexpr OpsTable<fi_ops_poll> kPollSetOps({
    .poll = Entry<&PollSet::Poll>::Call,
    .poll_add = Entry<&PollSet::Add>::Call,
    .poll_del = Entry<&PollSet::Remove>::Call,
});

bool HasEvents(fid_t member) {
  if (auto* queue = AsIf<FiCompletionQueue>(member)) return queue->HasEntries();
  return As<FiCounter>(member)->ChangedSincePoll();
}

}  // namespace

PollSet::PollSet(FiDomain* domain)
    : fid_poll{{FI_CLASS_POLL, nullptr, kPollSetBase.get()}, kPollSetOps.get()}, domain_(domain) {}

int PollSet::Open(fid_domain* domain, fi_poll_attr* attributes, fid_poll** result) {
  if (attributes != nullptr && attributes->flags != 0) {
    return Refuse(FI_EINVAL, "the flags of a poll set must be 0");
  }
  *result = new PollSet(As<FiDomain>(domain));
  return 0;
}

int PollSet::Close() {
  if (const std::lock_guard lock(mutex_); !members_.empty()) {
    return Refuse(FI_EBUSY, "the poll set still has members; remove or close them first");
  }
  delete this;
  return 0;
}

int PollSet::Poll(void** contexts, int count) {
  int found = 0;
  {
    const std::lock_guard lock(mutex_);
    auto member = members_.begin();
    for (; member != members_.end() && found < count; ++member) {
      if (HasEvents(*member)) contexts[found++] = (*member)->context;
    }
    // The members that there was no room for come first next time.
    std::rotate(members_.begin(), member, members_.end());
  }
  domain_->NotePoll(found > 0);
  return found;
}

int PollSet::Add(fid_t member, uint64_t flags) {
  if (flags != 0) return RefuseFlags(flags);
  if (AsIf<FiCompletionQueue>(member) == nullptr && AsIf<FiCounter>(member) == nullptr) {
    return Refuse(FI_EINVAL, "a poll set takes only completion queues and counters");
  }
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(members_, member) == 0) members_.push_back(member);
  return 0;
}

int PollSet::Remove(fid_t member, uint64_t flags) {
  if (flags != 0) return RefuseFlags(flags);
  const std::lock_guard lock(mutex_);
  return std::erase(members_, member) > 0 ? 0 : -FI_ENOENT;
}

void PollSet::Forget(fid_t member) {
  Listed<PollSet>::Find([member](PollSet* set) {
    set->Remove(member, 0);
    return false;
  });
}

}  // namespace weft::fi
