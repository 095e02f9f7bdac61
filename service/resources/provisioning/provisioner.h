// The operator's side of the resource manager, in the terms of the gRPC API. Thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/resources/catalog/profiles.h"
#include "service/resources/catalog/watch.h"
#include "service/resources/model/settings.h"
#include "service/resources/regions/region_streams.h"
#include "service/resources/resource_manager.h"

namespace weft {

struct CreateRequest {
  std::string parent;
  std::string id;
  resources::Resource resource;
  std::string request_id;
  bool validate_only = false;
};

struct Created {
  resources::Resource resource;
  bool is_new = false;  // False for a repeated request, and with validate_only.
};

struct ListRequest {
  resources::Kind kind = resources::Kind::kFabric;
  std::string parent;
  std::string filter;
  int32_t page_size = 0;
  std::string page_token;
  std::string only_fabric;  // "F": leaves out all others. May be empty.
};

struct Page {
  std::vector<resources::Resource> resources;
  std::string next_page_token;
};

struct DeleteRequest {
  resources::Kind kind = resources::Kind::kFabric;
  std::string name;
  bool force = false;
  std::string etag;
  bool allow_missing = false;
  bool validate_only = false;
  // Keeps the bytes of retained regions for a grace period. They come back if the same tenant's
  // region or domain is made again.
  bool set_aside = false;
};

// Which version of a managed resource this is.
struct Stamp {
  resources::Kind kind = resources::Kind::kFabric;
  std::string etag;
  bool removed = false;  // See SetRemoved. What it holds is removed too, without being marked.

  bool operator==(const Stamp&) const = default;
};

class Provisioner {
 public:
  // Beyond this, the transfers that ended first are forgotten.
  static constexpr size_t kMaxEndedTransfers = 1000;

  // Creating a resource with this request id makes it managed. No call of the API can give it,
  // because the API's strings are UTF-8 and this is not.
  static constexpr const char* kManagedRequestId = "\xff/manifests";

  // Once there has been a provisioner for the manifests, no other changes a managed resource.
  enum class Caller : uint8_t { kApi, kManifests };

  explicit Provisioner(ResourceManager& manager, Caller caller = Caller::kApi);

  // For a transfer this makes only the record: the caller runs it.
  absl::StatusOr<Created> Create(const CreateRequest& request);
  absl::StatusOr<resources::Resource> Get(resources::Kind kind, const std::string& name) const;
  absl::StatusOr<Page> List(const ListRequest& request) const;
  absl::StatusOr<resources::Resource> Update(const resources::Resource& wanted,
                                             const google::protobuf::FieldMask& mask,
                                             bool validate_only);
  absl::Status Delete(const DeleteRequest& request);
  // Makes a domain that is never stored, so it ends with this process unless it is deleted before.
  // It cannot be updated, and holds only what programs make.
  absl::Status CreateTemporaryDomain(const std::string& name, const v1::Domain& wanted);
  absl::StatusOr<resources::ProfileReport> GetProfile(const std::string& fabric) const;

  // `name` is a domain or a fabric. Returns how many attachments ended, reserved ones included.
  absl::StatusOr<size_t> DetachPrograms(const std::string& name);

  // By name. `fabric` is "F", or empty for all.
  std::map<std::string, Stamp> ListManaged(const std::string& fabric = "") const;
  // Marks a managed resource as having left the manifests, or as being back. While it is marked,
  // nothing in it admits a program or a peer, and anybody may delete it. The mark takes effect
  // even if it cannot be stored.
  absl::Status SetRemoved(resources::Kind kind, const std::string& name, bool removed);
  // PERMISSION_DENIED if `fabric`, which is "F", is so marked.
  absl::Status CheckNotRemoved(const std::string& fabric) const;
  // What to tell the programs that are not admitted, by the name of a domain or a fabric. The
  // empty name stands for any. Strangers read these, so they must quote nothing.
  void SetManifestFaults(std::map<std::string, std::string> faults);
  // The domains to which a program is attached, or has yet to re-attach.
  std::set<std::string> ListAttachedDomains() const;

  // Lasts as long as the pointer is held.
  absl::StatusOr<std::shared_ptr<resources::Watch>> Watch(resources::Kind kind,
                                                          const std::string& name,
                                                          const std::string& filter);
  void EndWatches(const absl::Status& reason);

  // A `length` of 0 reads to the end.
  absl::StatusOr<resources::RegionReader> ReadRegion(const std::string& name, uint64_t offset,
                                                     uint64_t length, bool allow_incomplete);
  absl::StatusOr<std::unique_ptr<resources::RegionWriter>> WriteRegion(const std::string& name,
                                                                       uint64_t offset);
  // The region appears when the writer finishes. With a size of 0 it is as long as what is written.
  absl::StatusOr<std::unique_ptr<resources::RegionWriter>> WriteNewRegion(
      const CreateRequest& request);
  // Makes it all zeros and ready. Without `force`, only if it is incomplete or lost.
  absl::StatusOr<resources::Resource> ResetRegion(const std::string& name, bool force);

  std::vector<v1::Transfer> ListRunningTransfers() const;
  // Takes the output fields of `report`, whose name and uid say which transfer. Only its end is
  // stored. False if the transfer is gone, or had already ended.
  bool ReportTransfer(const v1::Transfer& report);

 private:
  friend class Storage;

  resources::Catalog& catalog_;
  const Caller caller_;
};

}  // namespace weft
