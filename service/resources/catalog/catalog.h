// The tables that say what the gateway holds, and the Edit (edit.h) that keeps them in agreement.
// No table is thread-safe: Editor's lock guards them all.
//
// May use: dataplane/base, dataplane/formats, dataplane/gateway, dataplane/gateway/node,
// service/resources/model, service/resources/sharing, service/resources/storage, service/text.
#pragma once

#include <array>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "service/resources/catalog/entry.h"

namespace weft::resources {

// Every entry by its name.
class Catalog {
 public:
  using Table = std::map<std::string, EntryPtr, std::less<>>;

  // The entries of one kind, claimed or live, in order of name.
  const Table& table(Kind kind) const { return tables_[static_cast<size_t>(kind)]; }

  // These find live entries. The error names the outermost part of `name` that is missing.
  absl::StatusOr<EntryPtr> Find(Kind kind, std::string_view name) const;
  // This one first checks the ids, which may come from anybody.
  absl::StatusOr<EntryPtr> FindChecked(Kind kind, const ShortName& name) const;
  // This one gives ABORTED while the entry, or what holds it, is being deleted.
  absl::StatusOr<EntryPtr> FindToUse(Kind kind, std::string_view name) const;
  absl::StatusOr<EntryPtr> FindFabric(FabricId id) const;
  // What a fabric or a domain holds, claimed or live, with children before their parents.
  std::vector<EntryPtr> Descendants(const Entry& entry) const;

  // Checks that a new entry's name is free, and gives it its parent or, if it is a fabric, its id.
  absl::Status Place(Entry& entry) const;
  // Takes the name of an entry that has just been placed.
  void Add(const EntryPtr& entry);
  void Erase(const Entry& entry);
  // While the store erases an entry, nothing new may come to depend on it. Empty means none.
  void set_being_deleted(std::string name) { being_deleted_ = std::move(name); }

 private:
  std::array<Table, kKindCount> tables_;
  std::map<FabricId, EntryPtr> fabrics_by_id_;
  std::string being_deleted_;
};

absl::Status NotFound(std::string_view name);

}  // namespace weft::resources
