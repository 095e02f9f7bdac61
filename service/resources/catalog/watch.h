#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "absl/status/statusor.h"
#include "dataplane/base/waiting.h"
#include "service/resources/model/settings.h"

namespace weft::resources {

struct Change {
  enum class Type : uint8_t { kExisting, kSynced, kCreated, kUpdated, kDeleted };
  Type type = Type::kSynced;
  std::shared_ptr<const Resource> resource;  // Null for kSynced.
};

// The changes that one watcher has yet to take. Thread-safe.
class Watch {
 public:
  // Beyond what existed when it began.
  static constexpr size_t kMaxBacklog = 16384;

  Watch(Kind kind, NamePattern pattern, LabelFilter filter)
      : kind_(kind), pattern_(std::move(pattern)), filter_(std::move(filter)) {}

  bool Covers(const Resource& resource) const;

  // Never waits: a watcher that has fallen too far behind is ended.
  void Push(Change change);
  void End(absl::Status reason);

  // The next change, nothing after `timeout`, or why the watch has ended.
  absl::StatusOr<std::optional<Change>> Next(Duration timeout);

 private:
  const Kind kind_;
  const NamePattern pattern_;
  const LabelFilter filter_;

  std::mutex mutex_;
  Condition changed_;
  std::deque<Change> queue_;
  size_t backlog_ = 0;
  absl::Status ended_;
};

}  // namespace weft::resources
