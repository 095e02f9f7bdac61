#include "service/resources/storage/retained_files.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "google/protobuf/util/message_differencer.h"
#include "google/protobuf/util/time_util.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/errors.h"
#include "service/resources/model/settings.h"
#include "service/resources/storage/parked_memory.h"

namespace weft::resources {
namespace {

using enum absl::StatusCode;
using google::protobuf::util::MessageDifferencer;
using google::protobuf::util::TimeUtil;

// A restart forgets at most one part in so many of a grace period.
constexpr uint64_t kNotesPerGrace = 500;

// Nothing if there is no such file.
std::optional<uint64_t> SizeOf(const std::string& path) {
  struct stat file {};
  if (lstat(path.c_str(), &file) == 0) return file.st_size;
  return errno == ENOENT ? std::nullopt : std::optional<uint64_t>(0);
}

void SetTenant(const Tenant& tenant, v1::RegionNote& note) {
  note.set_fabric_uid(tenant.fabric_uid);
  note.set_secret_digest(tenant.secret_digest);
}

template <typename Message>
std::optional<Message> ReadAs(const Record& record) {
  absl::StatusOr<Resource> resource = Deserialize(record.name, record.body);
  if (!resource.ok() || !std::holds_alternative<Message>(*resource)) return std::nullopt;
  return std::get<Message>(*std::move(resource));
}

}  // namespace

// Notes stay off hugetlbfs, which has no write() and would give each of them a huge page.
RetainedFiles::RetainedFiles(const ResourceOptions& options, std::shared_ptr<MemoryPool> pool)
    : directory_(options.region_dir),
      pool_(std::move(pool)),
      notes_(pool_->on_huge_pages() ? options.state_dir : options.region_dir, pool_->on_disk()) {}

absl::StatusOr<std::unique_ptr<RetainedFiles>> RetainedFiles::Open(
    const ResourceOptions& options, std::shared_ptr<MemoryPool> pool,
    const std::vector<Record>& records, uint64_t sequence) {
  std::unique_ptr<RetainedFiles> files(new RetainedFiles(options, std::move(pool)));
  files->sequence_ = sequence;
  for (const Record& record : records) {  // In order of name, fabrics come before their regions.
    if (const auto fabric = ReadAs<v1::Fabric>(record)) {
      files->tenants_[Shorten(record.name).fabric] = Tenant::Of(*fabric);
    } else if (auto file = files->FileOf(record)) {
      files->owned_[record.name] = *std::move(file);
    }
  }
  WEFT_RETURN_IF_ERROR(files->Survey());
  return files;
}

std::string RetainedFiles::FileNameOf(uint64_t id) const {
  return std::filesystem::path(pool_->PathOf(id)).filename();
}

std::optional<RetainedFile> RetainedFiles::FileOf(const Record& record) const {
  const uint64_t id = record.handles.memory_id;
  const std::optional<v1::Region> region = id == 0 ? std::nullopt : ReadAs<v1::Region>(record);
  if (!region || !region->retain()) return std::nullopt;
  RetainedFile file{.id = id, .name = FileNameOf(id)};
  *file.note.mutable_region() = *region;
  file.note.set_request_id(record.request_id);
  if (pool_->on_disk()) file.note.set_boot_id(BootId());
  SetTenant(tenants_.at(Shorten(record.name).fabric), file.note);
  return file;
}

absl::Status RetainedFiles::Survey() {
  std::set<std::string> known;
  for (auto& [name, file] : owned_) {
    // The last process may have died between storing the region and renaming its file.
    std::rename((PathOf(file) + kDraftSuffix).c_str(), PathOf(file).c_str());
    known.insert(file.name);
    if (SizeOf(PathOf(file))) CheckNote(file);
  }
  std::error_code error;
  for (std::filesystem::directory_iterator file(directory_, error), end; !error && file != end;
       file.increment(error)) {
    const std::string name = file->path().filename();
    uint64_t id = 0;
    if (known.contains(name) || !name.starts_with("weft-")) continue;
    if (name.ends_with(kDraftSuffix)) {
      unlink(file->path().c_str());
    } else if (absl::SimpleHexAtoi(name.substr(name.rfind('-') + 1), &id) &&
               name.size() == FileNameOf(id).size()) {
      // Another gateway's file may have the number of one that is accounted for.
      const bool taken = id == 0 || set_aside_.contains(id) ||
                         (name != FileNameOf(id) && SizeOf(pool_->PathOf(id)));
      AddUnknown(name, taken ? RandomId() : id);
    }
  }
  if (error) return Error(kFailedPrecondition, "cannot list ", directory_, ": ", error.message());
  notes_.RemoveStrays(directory_);
  return absl::OkStatus();
}

void RetainedFiles::CheckNote(RetainedFile& owned) {
  const std::optional<v1::RegionNote> found = notes_.Read(owned.name);
  if (found && found->sequence() > sequence_) {
    lead_.sequence = std::max(lead_.sequence, found->sequence());
    lead_.regions.push_back(found->region());
    return;
  }
  if (found) owned.note.set_sequence(found->sequence());
  if (!found || !MessageDifferencer::Equals(*found, owned.note)) WriteNote(owned);
}

void RetainedFiles::AddUnknown(const std::string& name, uint64_t id) {
  RetainedFile file{.id = id, .name = name, .note = notes_.Read(name).value_or(v1::RegionNote())};
  const bool is_ours = name == FileNameOf(id);
  if (is_ours && file.note.sequence() > sequence_) {
    lead_.sequence = std::max(lead_.sequence, file.note.sequence());
  }
  file.forgotten = !is_ours || file.note.sequence() > sequence_;
  // The note stays as it is, for the sake of the store that wrote it.
  if (file.note.reason() == v1::SetAside::REASON_UNSPECIFIED) {
    file.note.set_reason(v1::SetAside::REASON_UNKNOWN);
    *file.note.mutable_set_aside_time() = WallTime();
  }
  Hold(std::move(file));
}

void RetainedFiles::OnStored(const Record& record, uint64_t sequence) {
  const std::lock_guard lock(change_mutex_);
  sequence_ = sequence;
  if (const auto fabric = ReadAs<v1::Fabric>(record)) return NoteTenant(*fabric);
  std::optional<RetainedFile> file = FileOf(record);
  const auto earlier = owned_.extract(record.name);
  const bool is_same_file = file && !earlier.empty() && earlier.mapped().id == file->id;
  if (!earlier.empty() && !is_same_file) {
    const std::optional<v1::Region> region = ReadAs<v1::Region>(record);
    if (region && region->state() == v1::Region::STATE_MEMORY_LOST) {
      KeepRemains(earlier.mapped());
    } else {
      Unlink(earlier.mapped()).IgnoreError();  // The next process sets it aside.
    }
  }
  if (!file) return;
  if (!is_same_file) {
    const std::string path = PathOf(*file);
    if (std::rename((path + kDraftSuffix).c_str(), path.c_str()) != 0 && errno != ENOENT) {
      spdlog::error("{} will not outlive this process: {}", resources::Describe(record.name),
                    MessageOf(absl::ErrnoToStatus(errno, "naming " + path)));
    }
    Forget(file->id);
  }
  WriteNote(owned_[record.name] = *std::move(file));
}

// A tenant whose secret changes must still be known by the files that it left.
void RetainedFiles::NoteTenant(const v1::Fabric& fabric) {
  const Tenant tenant = tenants_[Shorten(fabric.name()).fabric] = Tenant::Of(fabric);
  const auto update = [&](RetainedFile& file) {
    const Tenant noted = Tenant::Of(file.note);
    if (!noted.Is(tenant) ||
        (noted.fabric_uid == tenant.fabric_uid && noted.secret_digest == tenant.secret_digest)) {
      return;
    }
    SetTenant(tenant, file.note);
    WriteNote(file);
  };
  for (auto& [name, file] : owned_) update(file);
  for (RetainedFile& file : ListSetAside()) {
    update(file);
    Show(file);
  }
}

void RetainedFiles::OnErased(const std::string& name, Disposal disposal, uint64_t sequence) {
  const std::lock_guard lock(change_mutex_);
  sequence_ = sequence;
  std::vector<RetainedFile> erased;
  if (const auto region = owned_.extract(name)) erased.push_back(region.mapped());
  for (auto row = owned_.lower_bound(name + "/");
       row != owned_.end() && row->first.starts_with(name + "/"); row = owned_.erase(row)) {
    erased.push_back(row->second);
  }
  for (const RetainedFile& file : erased) {
    if (disposal == Disposal::kSetAside) {
      SetAside(file, v1::SetAside::REASON_UNDECLARED);
      continue;
    }
    PurgeRemainsOf(file.note.region());
    if (const absl::Status status = Unlink(file); !status.ok()) {
      spdlog::warn("{}", MessageOf(status));
      SetAside(file, v1::SetAside::REASON_UNKNOWN);
    }
  }
  if (name.find('/') == name.rfind('/')) tenants_.erase(Shorten(name).fabric);
}

// A program can cut its region's file short at will, so each region leaves at most one behind.
void RetainedFiles::KeepRemains(RetainedFile file) {
  const bool held_bytes = file.note.region().state() != v1::Region::STATE_MEMORY_LOST;
  const std::optional<uint64_t> size = SizeOf(PathOf(file));
  // A missing file keeps its note, since it may be in a directory that is not mounted.
  if (!size) return;
  if (!held_bytes || size == 0U) return Unlink(file).IgnoreError();
  PurgeRemainsOf(file.note.region());
  SetAside(std::move(file), v1::SetAside::REASON_DAMAGED);
}

void RetainedFiles::PurgeRemainsOf(const v1::Region& region) {
  for (const RetainedFile& file : ListSetAside()) {
    if (file.note.reason() == v1::SetAside::REASON_DAMAGED && !file.reserved &&
        file.note.region().uid() == region.uid() && Unlink(file).ok()) {
      Forget(file.id);
    }
  }
}

void RetainedFiles::SetAside(RetainedFile file, v1::SetAside::Reason reason) {
  if (!SizeOf(PathOf(file))) return;
  file.note.set_reason(reason);
  *file.note.mutable_set_aside_time() = WallTime();
  WriteNote(file);
  spdlog::warn("the bytes of {} are set aside as {}: see `weftctl list set-aside`",
               resources::Describe(file.note.region().name()), HexId(file.id));
  Hold(std::move(file));
}

void RetainedFiles::WriteNote(RetainedFile& file) {
  // A sequence means something only to the store whose id is in the file's name.
  if (file.name == FileNameOf(file.id)) file.note.set_sequence(sequence_);
  if (const absl::Status status = notes_.Write(file.name, file.note); !status.ok()) {
    spdlog::warn("the file of {} has no note to name it by: {}",
                 resources::Describe(file.note.region().name()), MessageOf(status));
  }
}

void RetainedFiles::Hold(RetainedFile file) {
  const uint64_t size = SizeOf(PathOf(file)).value_or(0);
  file.held_bytes = file.note.has_region() ? std::min(size, file.note.region().size_bytes())
                                           : size - std::min(size, RegionFileSize(0));
  // A tenant can damage its own files, so those must not come out of the others' shares.
  const bool is_tenants = file.note.reason() == v1::SetAside::REASON_DAMAGED;
  file.room = pool_->CountFile(
      is_tenants ? FabricIdOf(Shorten(file.note.region().name()).fabric) : 0, file.held_bytes);
  const std::lock_guard lock(list_mutex_);
  set_aside_[file.id] = std::move(file);
}

// Replaces what is listed of a file, but for its reservation.
void RetainedFiles::Show(const RetainedFile& file) {
  const std::lock_guard lock(list_mutex_);
  RetainedFile& listed = set_aside_.at(file.id);
  listed.name = file.name;
  listed.note = file.note;
}

void RetainedFiles::Forget(uint64_t id) {
  const std::lock_guard lock(list_mutex_);
  set_aside_.erase(id);
}

absl::Status RetainedFiles::Unlink(const RetainedFile& file) const {
  if (unlink(PathOf(file).c_str()) != 0 && errno != ENOENT) {
    return absl::ErrnoToStatus(errno, "deleting " + PathOf(file));
  }
  notes_.Remove(file.name);
  return absl::OkStatus();
}

std::vector<RetainedFile> RetainedFiles::ListSetAside() const {
  const std::lock_guard lock(list_mutex_);
  std::vector<RetainedFile> files;
  files.reserve(set_aside_.size());
  for (const auto& [id, file] : set_aside_) files.push_back(file);
  return files;
}

v1::SetAside RetainedFiles::Describe(const RetainedFile& file) const {
  v1::SetAside shown;
  shown.set_id(HexId(file.id));
  shown.set_file(PathOf(file));
  shown.set_reason(file.note.reason());
  if (file.note.has_region()) *shown.mutable_region() = file.note.region();
  shown.set_size_bytes(file.held_bytes);
  *shown.mutable_set_aside_time() = file.note.set_aside_time();
  const std::chrono::milliseconds grace = grace_;
  if (shown.reason() == v1::SetAside::REASON_UNDECLARED && grace != grace.max()) {
    const int64_t left = grace.count() - static_cast<int64_t>(file.note.waited_milliseconds());
    *shown.mutable_expire_time() =
        WallTime() + TimeUtil::MillisecondsToDuration(std::max<int64_t>(left, 0));
  }
  return shown;
}

absl::StatusOr<RetainedFile> RetainedFiles::FindUnreserved(uint64_t id) const {
  const std::lock_guard lock(list_mutex_);
  const auto found = set_aside_.find(id);
  if (found == set_aside_.end()) return Error(kNotFound, HexId(id), " is no longer set aside");
  if (found->second.reserved) return Error(kAborted, HexId(id), " is being restored");
  return found->second;
}

// The trailer follows the region's last page, so a size that is too small would put it on bytes.
absl::Status RetainedFiles::CheckSize(const RetainedFile& file, uint64_t size) const {
  const uint64_t page = std::max(pool_->huge_page_bytes(), RegionFileSize(0));
  const uint64_t least = file.held_bytes - std::min(file.held_bytes, page) + 1;
  if (size >= least && size <= file.held_bytes) return absl::OkStatus();
  if (file.held_bytes == 0) return Error(kFailedPrecondition, HexId(file.id), " holds no bytes");
  return BadField("size_bytes", "the region of this file had ", least, " to ", file.held_bytes,
                  " bytes");
}

absl::StatusOr<std::shared_ptr<void>> RetainedFiles::Reserve(uint64_t id, uint64_t size) {
  const std::lock_guard lock(change_mutex_);
  WEFT_ASSIGN_OR_RETURN(RetainedFile file, FindUnreserved(id));
  const std::string path = pool_->PathOf(id);
  if (const RetainedFile former = file; former.name != FileNameOf(id)) {
    file.name = FileNameOf(id);
    if (file.note.has_region()) WriteNote(file);
    if (std::rename(PathOf(former).c_str(), path.c_str()) != 0) {
      return absl::ErrnoToStatus(errno, "renaming " + PathOf(former));
    }
    notes_.Remove(former.name);
    Show(file);
  }
  const uint64_t needed =
      RoundUp(RegionFileSize(size), std::max<uint64_t>(pool_->huge_page_bytes(), 1));
  if (SizeOf(path).value_or(needed) < needed) {
    // Once it has its length again, only the note tells that it lacks bytes.
    file.note.set_reason(v1::SetAside::REASON_DAMAGED);
    if (file.note.has_region()) WriteNote(file);
    Show(file);
    const UniqueFd fd(open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW));
    const int error = fd.valid() ? posix_fallocate(fd.get(), 0, static_cast<off_t>(needed)) : errno;
    if (error != 0) return absl::ErrnoToStatus(error, "lengthening " + path);
  }
  const auto mark = [this, id](bool reserved) {
    const std::lock_guard listing(list_mutex_);
    if (const auto found = set_aside_.find(id); found != set_aside_.end()) {
      found->second.reserved = reserved;
    }
  };
  mark(true);
  return std::shared_ptr<void>(nullptr, [mark](void*) { mark(false); });
}

absl::Status RetainedFiles::Purge(uint64_t id) {
  const std::lock_guard lock(change_mutex_);
  WEFT_ASSIGN_OR_RETURN(const RetainedFile file, FindUnreserved(id));
  WEFT_RETURN_IF_ERROR(Unlink(file));
  Forget(id);
  return absl::OkStatus();
}

std::vector<RetainedFile> RetainedFiles::Age(std::chrono::milliseconds elapsed) {
  const std::lock_guard lock(change_mutex_);
  const auto grace = static_cast<uint64_t>(grace_.load().count());
  const uint64_t step = std::max<uint64_t>(grace / kNotesPerGrace, 1);
  std::vector<RetainedFile> expired;
  for (RetainedFile& file : ListSetAside()) {
    if (file.reserved) continue;
    if (!SizeOf(PathOf(file))) {
      notes_.Remove(file.name);
      Forget(file.id);
    } else if (file.note.reason() == v1::SetAside::REASON_UNDECLARED) {
      // That the name has gone to another tenant may be a wrong guess, which must delete nothing.
      const auto tenant = tenants_.find(Shorten(file.note.region().name()).fabric);
      if (tenant != tenants_.end() && !Tenant::Of(file.note).Is(tenant->second)) continue;
      const uint64_t before = file.note.waited_milliseconds();
      file.note.set_waited_milliseconds(before + elapsed.count());
      if (file.note.waited_milliseconds() >= grace && Unlink(file).ok()) {
        Forget(file.id);
        expired.push_back(std::move(file));
        continue;
      }
      if (file.note.waited_milliseconds() / step != before / step) WriteNote(file);
      Show(file);
    }
  }
  return expired;
}

}  // namespace weft::resources
