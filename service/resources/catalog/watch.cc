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

}  // namespace weft::resources
