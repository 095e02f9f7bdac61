#include "service/resources/provisioning/backup.h"

#include <span>

#include "dataplane/base/check.h"
#include "dataplane/base/executor.h"
#include "dataplane/base/random.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/errors.h"
#include "service/resources/storage/checksum.h"

namespace weft::resources {
namespace {

using enum absl::StatusCode;
using Start = Backups::Start;
using Response = Backups::Response;

// A region that changes during each of so many readings is saved as incomplete.
constexpr int kMaxReadings = 2;
// The second reading sends nothing, so the caller gets an empty piece this often to show it goes
// on.
constexpr uint64_t kBytesBetweenSignsOfLife = 64 * kMiB;

struct Saved {
  EntryPtr entry;
  v1::BackupEntry stored;
  bool has_bytes = false;
};

std::vector<Saved> TakeSnapshot(const Editor& editor, const Catalog& catalog) {
  std::vector<Saved> all;
  const auto lock = editor.Lock();
  for (const Kind kind : {Kind::kFabric, Kind::kDomain, Kind::kEndpoint, Kind::kRegion}) {
    for (const auto& [name, entry] : catalog.table(kind)) {
      if (!entry->live() || entry->ephemeral()) continue;
      Saved& saved = all.emplace_back(
          Saved{.entry = entry, .has_bytes = kind == Kind::kRegion && entry->region().retain()});
      v1::StoredResource& stored = *saved.stored.mutable_resource();
      stored.set_name(name);
      stored.set_body(Serialize(entry->resource));
      stored.set_request_id(entry->request_id);
    }
  }
  return all;
}

// Reads a region to its end, and gives `emit` either the bytes or a sign of life now and then.
// Returns their checksum, or nothing if the region was deleted, refilled or lost meanwhile.
absl::StatusOr<std::optional<uint64_t>> ReadThrough(RegionReader reader, bool send,
                                                    const BackupSink& emit) {
  RunningChecksum checksum;
  v1::BackupEntry piece;
  for (uint64_t unsent = 0; !reader.done();) {
    const absl::Status read = reader.Next(*piece.mutable_data());
    if (absl::IsAborted(read) || absl::IsDataLoss(read)) return std::optional<uint64_t>();
    if (!read.ok()) return read;
    checksum.Add(std::as_bytes(std::span(piece.data())));
    if (!send) {
      this_job::Yield();
      unsent += piece.data().size();
      if (unsent < kBytesBetweenSignsOfLife) continue;
      unsent = 0;
      piece.set_data("");
    }
    WEFT_RETURN_IF_ERROR(emit(piece));
  }
  return std::optional(checksum.value());
}

v1::EndOfBytes EndOfBytes(v1::Region::State state, const std::string& problem,
                          uint64_t checksum = 0) {
  v1::EndOfBytes end;
  end.set_state(state);
  end.set_problem(problem);
  end.set_checksum(checksum);
  return end;
}

// Programs write through mappings unseen. Bytes that read the same twice were all there at once.
absl::StatusOr<v1::EndOfBytes> SendBytes(RegionStreams& streams, const v1::Region& region,
                                         const BackupSink& emit) {
  const auto reader = streams.Read(region.name(), 0, 0, /*allow_incomplete=*/true);
  if (reader.ok() ? reader->region().uid() != region.uid() : !absl::IsDataLoss(reader.status())) {
    return v1::EndOfBytes();
  }
  if (!reader.ok() || reader->region().state() == v1::Region::STATE_MEMORY_LOST) {
    return EndOfBytes(v1::Region::STATE_MEMORY_LOST, "it has lost its bytes");
  }
  WEFT_ASSIGN_OR_RETURN(const auto sent, ReadThrough(*reader, /*send=*/true, emit));
  if (!sent) return v1::EndOfBytes();
  if (reader->region().state() != v1::Region::STATE_READY) {
    return EndOfBytes(v1::Region::STATE_INCOMPLETE, "it is incomplete, or being filled", *sent);
  }
  WEFT_ASSIGN_OR_RETURN(const auto again, ReadThrough(*reader, /*send=*/false, emit));
  if (again == sent) return EndOfBytes(v1::Region::STATE_READY, "", *sent);
  return EndOfBytes(v1::Region::STATE_INCOMPLETE, "it was written while it was read", *sent);
}

Response Outcome(Response::Outcome outcome, const std::string& detail) {
  Response response;
  response.set_outcome(outcome);
  response.set_detail(detail);
  return response;
}

absl::StatusOr<Resource> ReadStored(const v1::StoredResource& stored) {
  absl::StatusOr<Resource> resource = Deserialize(stored.name(), stored.body());
  if (!resource.ok()) return BadField("resource", resource.status().message());
  if (KindOf(*resource) == Kind::kTransfer) return BadField("resource", "a backup has no transfer");
  return resource;
}

// Passes on exactly the bytes that `start` announces. Fails in place of their end if they differ.
ByteSource Verified(const ByteSource& bytes, uint64_t size, uint64_t expected) {
  return [&bytes, left = size, expected, checksum = std::make_shared<RunningChecksum>()](
             std::string& piece) mutable -> absl::Status {
    WEFT_RETURN_IF_ERROR(bytes(piece));
    if (piece.size() > left) return BadField("data", "there is more than the region holds");
    left -= piece.size();
    checksum->Add(std::as_bytes(std::span(piece)));
    if (!piece.empty() || (left == 0 && checksum->value() == expected)) return absl::OkStatus();
    return BadField("data", left != 0 ? "it ended early" : "it fails its checksum");
  };
}

absl::Status CommitWithBytes(RegionStreams& streams, const EntryPtr& region, const Start& start,
                             const ByteSource& unverified) {
  const ByteSource bytes =
      Verified(unverified, region->region().size_bytes(), start.end().checksum());
  WEFT_ASSIGN_OR_RETURN(const auto writer, streams.WriteClaimed(region));
  for (std::string piece;;) {
    WEFT_RETURN_IF_ERROR(bytes(piece));
    if (piece.empty()) return writer->Finish().status();
    WEFT_RETURN_IF_ERROR(writer->Append(piece));
  }
}

// Bytes that were set aside for this region are newer than the backup's, or no older.
absl::Status CheckNothingSetAside(const RetainedFiles& files, const Resource& former) {
  const auto* region = std::get_if<v1::Region>(&former);
  if (region == nullptr) return absl::OkStatus();
  for (const RetainedFile& file : files.ListSetAside()) {
    const v1::Region& kept = file.note.region();
    if (kept.uid() == region->uid() && kept.state() == v1::Region::STATE_READY &&
        file.note.reason() != v1::SetAside::REASON_DAMAGED) {
      return Error(kAlreadyExists, "bytes of it that may be newer are set aside as ",
                   HexId(file.id), ": recover or purge those");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Backups::SendRegion(const Entry& entry, const v1::BackupEntry& stored,
                                 const BackupSink& emit) {
  v1::Region region;
  region.ParseFromString(stored.resource().body());
  for (int reading = 1;; ++reading) {
    WEFT_RETURN_IF_ERROR(emit(stored));
    v1::BackupEntry last;
    WEFT_ASSIGN_OR_RETURN(*last.mutable_end(), SendBytes(streams_, region, emit));
    v1::EndOfBytes& end = *last.mutable_end();
    std::unique_lock lock = editor_.Lock();
    const bool is_gone = !entry.live();
    const bool is_ready = entry.region().state() == v1::Region::STATE_READY;
    lock.unlock();
    const bool has_nothing = end.state() == v1::Region::STATE_UNSPECIFIED;
    if (end.state() == v1::Region::STATE_READY || is_gone || (!has_nothing && !is_ready)) {
      return emit(last);
    }
    if (reading == kMaxReadings) {
      if (has_nothing) {
        end = EndOfBytes(v1::Region::STATE_MEMORY_LOST, "it was refilled while it was read");
      }
      return emit(last);
    }
    end.Clear();
    WEFT_RETURN_IF_ERROR(emit(last));
  }
}

absl::Status Backups::Write(const BackupSink& emit) {
  v1::BackupEntry first;
  first.mutable_header()->set_gateway_id(gateway_id_);
  *first.mutable_header()->mutable_create_time() = WallTime();
  const std::vector<Saved> all = TakeSnapshot(editor_, catalog_);
  WEFT_RETURN_IF_ERROR(emit(first));
  for (const Saved& saved : all) {
    WEFT_RETURN_IF_ERROR(saved.has_bytes ? SendRegion(*saved.entry, saved.stored, emit)
                                         : emit(saved.stored));
  }
  return absl::OkStatus();
}

// The live fabric of that name must be the one that was backed up, unless the caller insists.
absl::Status Backups::CheckTenant(const Start& start) const {
  WEFT_ASSIGN_OR_RETURN(const Resource stored, ReadStored(start.fabric()));
  const auto* former = std::get_if<v1::Fabric>(&stored);
  if (former == nullptr ||
      Shorten(former->name()).fabric != Shorten(start.resource().name()).fabric) {
    return BadField("fabric", "give the fabric of the resource");
  }
  const auto lock = editor_.Lock();
  const absl::StatusOr<EntryPtr> entry = catalog_.Find(Kind::kFabric, former->name());
  if (!entry.ok() || start.chosen()) return absl::OkStatus();
  const auto& fabric = std::get<v1::Fabric>((*entry)->resource);
  // Every --dev gateway makes this one for itself, and they all share it.
  const bool is_public = dev_ && fabric.name() == "fabrics/default" && fabric.secret().empty() &&
                         former->secret().empty();
  if (is_public || Tenant::Of(fabric).Is(Tenant::Of(*former))) return absl::OkStatus();
  return Error(kFailedPrecondition, Describe(fabric.name()),
               " was made again without the secret that it had, so it may be another tenant's: "
               "name it to restore into it anyway");
}

absl::StatusOr<Response> Backups::RestoreExisting(const EntryPtr& entry, const Resource& former,
                                                  const Start& start, const ByteSource& bytes) {
  const v1::Region::State state = start.end().state();
  if (entry->kind() != Kind::kRegion ||
      (state != v1::Region::STATE_READY && state != v1::Region::STATE_INCOMPLETE)) {
    const auto lock = editor_.Lock();
    const bool is_same = EtagOf(entry->resource) == EtagOf(former);
    return Outcome(Response::OUTCOME_LEFT,
                   is_same ? "it exists" : "it exists, and was changed or made again since");
  }
  Refill refill{std::get<v1::Region>(former), start.end().checksum() | 1};
  refill.origin.set_state(state);
  const absl::Status status =
      start.validate_only()
          ? streams_.CheckRefill(entry, refill)
          : streams_.RunRefill(entry, refill,
                               Verified(bytes, refill.origin.size_bytes(), start.end().checksum()));
  if (absl::IsAlreadyExists(status)) {
    const std::string subject = Describe(entry->name);
    return Outcome(Response::OUTCOME_LEFT, "it" + MessageOf(status).substr(subject.size()));
  }
  if (!status.ok()) return status;
  return Outcome(Response::OUTCOME_REFILLED, start.end().problem());
}

// Goes through the checks of a new resource, since a file can say anything. It keeps its identity.
absl::StatusOr<EntryPtr> Backups::Remake(const Resource& former, const Start& start,
                                         std::string& detail) const {
  WEFT_ASSIGN_OR_RETURN(Resource made, MakeResource(NameOf(former), former));
  std::visit(
      [&]<typename Message>(Message& message) {
        const auto& before = std::get<Message>(former);
        message.set_uid(before.uid());
        message.set_etag(before.etag());
        *message.mutable_create_time() = before.create_time();
        *message.mutable_update_time() = before.update_time();
      },
      made);
  if (auto* region = std::get_if<v1::Region>(&made)) {
    const v1::Region::State state = start.end().state();
    const bool has_bytes = region->retain() && (state == v1::Region::STATE_READY ||
                                                state == v1::Region::STATE_INCOMPLETE);
    region->set_state(has_bytes ? state : v1::Region::STATE_MEMORY_LOST);
    if (!has_bytes) *region->mutable_memory_lost_time() = WallTime();
    detail = region->retain() ? start.end().problem() : "it has no bytes, as it is not retained";
    if (region->size_bytes() == 0) return BadField("resource", "the region has no size");
  }
  // This store has lost nothing, so somebody deleted the domain, perhaps to shut its programs out.
  if (auto* domain = std::get_if<v1::Domain>(&made);
      domain != nullptr && start.header().gateway_id() == gateway_id_ && !start.readmit() &&
      !domain->closed() && (!domain->token().empty() || !domain->user_ids().empty())) {
    domain->set_closed(true);
    domain->set_etag(HexId(RandomId()));
    detail = "it was deleted after the backup, so it is closed until `update domain --closed off`";
  }
  auto entry = std::make_shared<Entry>(std::move(made));
  entry->request_id = start.resource().request_id();
  return entry;
}

absl::Status Backups::RestoreMissing(const EntryPtr& entry, const Start& start,
                                     const ByteSource& bytes) {
  absl::Status claimed = Edit(editor_).Claim(entry);
  // In a dry run, the parent is one that would have been made by now.
  if (start.validate_only() && absl::IsNotFound(claimed)) return absl::OkStatus();
  if (!claimed.ok()) return claimed;
  const ClaimGuard guard(editor_, entry);
  if (entry->kind() != Kind::kRegion) {
    return start.validate_only() ? absl::OkStatus()
                                 : Edit(editor_, Edit::Scope::kProvisioning).Commit(entry);
  }
  if (start.validate_only()) return allocator_.CheckRoom(*entry);
  return entry->region().state() == v1::Region::STATE_MEMORY_LOST
             ? allocator_.Allocate(entry)
             : CommitWithBytes(streams_, entry, start, bytes);
}

absl::StatusOr<Response> Backups::Restore(const Start& start, const ByteSource& bytes) {
  WEFT_ASSIGN_OR_RETURN(const Resource former, ReadStored(start.resource()));
  WEFT_RETURN_IF_ERROR(CheckTenant(start));
  if (const absl::Status status = CheckNothingSetAside(files_, former); !status.ok()) {
    return Outcome(Response::OUTCOME_LEFT, MessageOf(status));
  }
  std::unique_lock lock = editor_.Lock();
  const absl::StatusOr<EntryPtr> existing = catalog_.Find(KindOf(former), NameOf(former));
  lock.unlock();
  if (existing.ok()) return RestoreExisting(*existing, former, start, bytes);
  std::string detail;
  WEFT_ASSIGN_OR_RETURN(const EntryPtr entry, Remake(former, start, detail));
  WEFT_RETURN_IF_ERROR(RestoreMissing(entry, start, bytes));
  return Outcome(Response::OUTCOME_CREATED, detail);
}

}  // namespace weft::resources
