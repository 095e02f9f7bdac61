#include "service/resources/catalog/watch.h"

#include "service/resources/model/errors.h"

namespace weft::resources {

bool Watch::Covers(const Resource& resource) const {
  return KindOf(resource) == kind_ && pattern_.Matches(NameOf(resource)) &&
         filter_.Matches(LabelsOf(resource));
}

void Watch::Push(Change change) {
  const std::lock_guard lock(mutex_);
  if (!ended_.ok()) return;
  if (change.type != Change::Type::kExisting && ++backlog_ > kMaxBacklog) {
    ended_ = Error(absl::StatusCode::kResourceExhausted, "the watcher fell more than ", kMaxBacklog,
                   " changes behind: watch again");
    queue_.clear();
  } else {
    queue_.push_back(std::move(change));
  }
  changed_.NotifyAll();
}

void Watch::End(absl::Status reason) {
  const std::lock_guard lock(mutex_);
  ended_.Update(std::move(reason));
  changed_.NotifyAll();
}

absl::StatusOr<std::optional<Change>> Watch::Next(Duration timeout) {
  std::unique_lock lock(mutex_);
  const auto has_news = [&] { return !queue_.empty() || !ended_.ok(); };
  changed_.Wait(lock, has_news, After(Now(), timeout));
  if (!ended_.ok()) return ended_;
  std::optional<Change> change;
  if (queue_.empty()) return change;
  change = std::move(queue_.front());
  queue_.pop_front();
  if (change->type != Change::Type::kExisting) --backlog_;
  return change;
}

void Watchers::Add(const std::shared_ptr<Watch>& watch) {
  std::erase_if(watches_, [](const auto& each) { return each.expired(); });
  watches_.push_back(watch);
}

void Watchers::Announce(const Entry& entry, const Resource* before) const {
  std::shared_ptr<const Resource> shown;
  for (const std::weak_ptr<Watch>& weak : watches_) {
    const std::shared_ptr<Watch> watch = weak.lock();
    if (watch == nullptr) continue;
    const bool was_covered = before != nullptr && watch->Covers(*before);
    const bool is_covered = entry.live() && watch->Covers(entry.resource);
    if (!was_covered && !is_covered) continue;
    if (shown == nullptr) {
      shown = std::make_shared<const Resource>(management_.Show(entry, gateway_));
    }
    const Change::Type present = was_covered ? Change::Type::kUpdated : Change::Type::kCreated;
    watch->Push({is_covered ? present : Change::Type::kDeleted, shown});
  }
}

void Watchers::EndAll(const absl::Status& reason) const {
  for (const std::weak_ptr<Watch>& weak : watches_) {
    if (const std::shared_ptr<Watch> watch = weak.lock()) watch->End(reason);
  }
}

}  // namespace weft::resources
