#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "dataplane/base/waiting.h"
#include "service/resources/catalog/entry.h"
#include "service/resources/catalog/management.h"

namespace weft::resources {

struct Change {
  enum class Type : uint8_t { kExisting, kSynced, kCreated, kUpdated, kDeleted };
  Type type = Type::kSynced;
  std::shared_ptr<const Resource> resource;  // Null for kSynced.
};

// The changes that one watcher has yet to take. Thread-safe.
class Watch {
 public:
  // The resources that existed when the watch began do not count against this.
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

// The watches that are open. Each lasts for as long as its caller holds it.
class Watchers {
 public:
  Watchers(const Management& management, const IpPort& gateway)
      : management_(management), gateway_(gateway) {}

  void Add(const std::shared_ptr<Watch>& watch);
  // Tells those whom it concerns that `entry` has changed. `before` is null if it is new.
  void Announce(const Entry& entry, const Resource* before) const;
  void EndAll(const absl::Status& reason) const;

 private:
  const Management& management_;
  const IpPort gateway_;
  std::vector<std::weak_ptr<Watch>> watches_;
};

}  // namespace weft::resources
