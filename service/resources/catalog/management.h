#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "service/resources/catalog/catalog.h"

namespace weft::resources {

// Creating a resource with this request id makes it managed. No call of the API can give it,
// because the API's strings are UTF-8 and this is not.
inline constexpr char kManagedRequestId[] = "\xff/manifests";
// This takes its place once the resource has left the manifests, so that the next process knows.
inline constexpr char kRemovedRequestId[] = "\xff/manifests/removed";

// Which version of a managed resource this is.
struct Stamp {
  Kind kind = Kind::kFabric;
  std::string etag;
  bool removed = false;  // What a removed resource holds is removed too, without being marked.

  bool operator==(const Stamp&) const = default;
};

// Whether the gateway follows manifests, and what that means for the resources that it manages:
// those that were made from the manifests, and are kept as they declare.
class Management {
 public:
  explicit Management(const Catalog& catalog) : catalog_(catalog) {}

  // Until this is called nothing is managed, whoever made it.
  void FollowManifests() { follows_manifests_ = true; }
  // See Provisioner::SetManifestFaults.
  void SetFaults(std::map<std::string, std::string> faults) { faults_ = std::move(faults); }
  bool has_faults() const { return !faults_.empty(); }

  bool IsManaged(const Entry& entry) const;
  // Whether the entry, or what holds it, has left the manifests and waits to be deleted.
  bool IsRemoved(const Entry& entry) const { return FindRemoved(entry) != nullptr; }
  // The managed resources of the fabric "F", or of all fabrics if that is empty, by name.
  std::map<std::string, Stamp> List(const std::string& fabric) const;
  // The resource as callers of the API see it.
  Resource Show(const Entry& entry, const IpPort& gateway) const;

  // Each refuses a call of the API that the manifests would undo.
  absl::Status CheckMayChange(const Entry& entry) const;
  absl::Status CheckMayDelete(const Entry& entry) const;
  // PERMISSION_DENIED if the resource of this name, or what would hold it, is removed.
  absl::Status CheckNotRemoved(Kind kind, std::string_view name) const;
  // Checks that for a program of the domain `own`. The programs of a removed domain may go on
  // using it until they end.
  absl::Status CheckWithinReach(const Entry& own, Kind kind, const ShortName& name) const;
  // Fails if a fault in the manifests may be why this domain does not admit a program.
  absl::Status CheckApplied(const std::string& domain) const;

 private:
  const Entry* FindRemoved(const Entry& entry) const;
  bool IsDeclared(const Entry& entry) const { return IsManaged(entry) && !IsRemoved(entry); }

  const Catalog& catalog_;
  bool follows_manifests_ = false;
  std::map<std::string, std::string> faults_;
};

}  // namespace weft::resources
