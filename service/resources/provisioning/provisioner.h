// What operators ask of the gateway, in the terms of the gRPC API: the standard methods, backups,
// and the files that are set aside. These classes are thread-safe, and may wait for the disk.
//
// May use: api/proto, dataplane/base, service/resources/catalog, service/resources/model,
// service/resources/regions, service/resources/storage, service/text.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/resources/catalog/edit.h"
#include "service/resources/provisioning/set_aside.h"
#include "service/resources/regions/region_allocator.h"
#include "service/resources/regions/region_streams.h"

namespace weft::resources {

struct CreateRequest {
  std::string parent;
  std::string id;
  Resource resource;
  std::string request_id;
  bool validate_only = false;
};

struct Created {
  Resource resource;
  bool is_new = false;  // False for a repeated request, and with validate_only.
};

struct ListRequest {
  Kind kind = Kind::kFabric;
  std::string parent;
  std::string filter;
  int32_t page_size = 0;
  std::string page_token;
  std::string only_fabric;  // If this is "F", all other fabrics are left out.
};

struct Page {
  std::vector<Resource> resources;
  std::string next_page_token;
};

struct DeleteRequest {
  Kind kind = Kind::kFabric;
  std::string name;
  bool force = false;
  std::string etag;
  bool allow_missing = false;
  bool validate_only = false;
  // Keeps the bytes of retained regions for a grace period. They come back if the same tenant's
  // region or domain is made again.
  bool set_aside = false;
};

// Creates, shows, changes and deletes resources of every kind.
class Provisioner {
 public:
  Provisioner(Editor& editor, const Catalog& catalog, const AttachmentTable& attachments,
              Management& management, ServedResources& served, Watchers& watchers,
              RegionAllocator& allocator, RegionStreams& streams, SetAsideRegions& set_aside)
      : editor_(editor),
        catalog_(catalog),
        attachments_(attachments),
        management_(management),
        served_(served),
        watchers_(watchers),
        allocator_(allocator),
        streams_(streams),
        set_aside_(set_aside) {}

  // Returns the provisioner of the manifests. From then on no other changes a managed resource.
  Provisioner ForManifests() const;

  // For a transfer this makes only the record: the caller runs it.
  absl::StatusOr<Created> Create(const CreateRequest& request);
  absl::StatusOr<Resource> Get(Kind kind, const std::string& name) const;
  absl::StatusOr<Page> List(const ListRequest& request) const;
  absl::StatusOr<Resource> Update(const Resource& wanted, const google::protobuf::FieldMask& mask,
                                  bool validate_only);
  absl::Status Delete(const DeleteRequest& request);
  // The watch lasts for as long as the pointer is held.
  absl::StatusOr<std::shared_ptr<resources::Watch>> Watch(Kind kind, const std::string& name,
                                                          const std::string& filter);
  void EndWatches(const absl::Status& reason);

  // Makes a domain that is never stored, so it ends with this process unless it is deleted before.
  // It cannot be updated, and holds only what programs make.
  absl::Status CreateTemporaryDomain(const std::string& name, const v1::Domain& wanted);
  // The region appears when the writer finishes. With a size of 0 it is as long as what is written.
  absl::StatusOr<std::unique_ptr<RegionWriter>> WriteNewRegion(const CreateRequest& request);
  // Makes the region all zeros and ready. Without `force`, it must be incomplete or lost.
  absl::StatusOr<Resource> ResetRegion(const std::string& name, bool force);
  absl::StatusOr<ProfileReport> GetProfile(const std::string& fabric) const;
  // `name` is a domain or a fabric. Returns how many attachments ended, reserved ones included.
  absl::StatusOr<size_t> DetachPrograms(const std::string& name);
  // The domains to which a program is attached, or has yet to re-attach.
  std::set<std::string> ListAttachedDomains() const;
  std::vector<v1::Transfer> ListRunningTransfers() const;

  // The managed resources of the fabric "F", or of all fabrics if that is empty, by name.
  std::map<std::string, Stamp> ListManaged(const std::string& fabric = "") const;
  // Marks a managed resource as having left the manifests, or as being back. While it is marked,
  // nothing in it admits a program or a peer, and anybody may delete it. The mark takes effect
  // even if it cannot be stored.
  absl::Status SetRemoved(Kind kind, const std::string& name, bool removed);
  // PERMISSION_DENIED if `fabric`, which is "F", is so marked.
  absl::Status CheckNotRemoved(const std::string& fabric) const;
  // Sets what to tell the programs that are not admitted, by the name of a domain or a fabric. The
  // empty name stands for any. Strangers read these, so they must quote nothing.
  void SetManifestFaults(std::map<std::string, std::string> faults);

 private:
  Resource Show(const Entry& entry) const { return management_.Show(entry, served_.address()); }
  absl::StatusOr<std::optional<Resource>> ClaimOrRecall(const EntryPtr& entry);
  absl::Status ProvideMemory(const EntryPtr& entry, bool validate_only);
  std::string DescribeUse(const Entry& entry) const;

  Editor& editor_;
  const Catalog& catalog_;
  const AttachmentTable& attachments_;
  Management& management_;
  ServedResources& served_;
  Watchers& watchers_;
  RegionAllocator& allocator_;
  RegionStreams& streams_;
  SetAsideRegions& set_aside_;
  bool for_manifests_ = false;
};

}  // namespace weft::resources
