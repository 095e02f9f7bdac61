#include "service/resources/storage/mirrored_store.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "dataplane/base/check.h"
#include "service/resources/model/errors.h"
#include "service/resources/storage/retained_files.h"

namespace weft::resources {
namespace {

std::string GatewayOf(const std::vector<Record>& records) {
  const auto node = std::ranges::find(records, kNodeRecord, &Record::name);
  return node == records.end() ? "" : node->body;
}

}  // namespace

absl::StatusOr<std::unique_ptr<MirroredStore>> MirroredStore::Open(const std::string& state_dir,
                                                                   std::vector<Record>& records) {
  std::unique_ptr<MirroredStore> store(new MirroredStore(state_dir));
  WEFT_ASSIGN_OR_RETURN(store->primary_,
                        Store::Open(store->primary_path_, Store::Role::kResources, records));
  WEFT_ASSIGN_OR_RETURN(store->sequence_, store->primary_->Sequence());
  if (access(store->mirror_path_.c_str(), F_OK) == 0) store->CompareWithMirror(records);
  return store;
}

void MirroredStore::CompareWithMirror(std::vector<Record>& records) {
  std::vector<Record> mirrored;
  auto mirror = Store::Open(mirror_path_, Store::Role::kMirror, mirrored);
  const absl::StatusOr<uint64_t> sequence = mirror.ok() ? (*mirror)->Sequence() : mirror.status();
  if (!sequence.ok() && records.empty()) {
    // Whatever can still be read of it is all that is left.
    const std::string kept = mirror_path_ + ".damaged";
    for (const char* suffix : {"", "-journal"}) {
      std::rename((mirror_path_ + suffix).c_str(), (kept + suffix).c_str());
    }
    spdlog::error("{} is empty and its mirror cannot be read: the mirror is kept as {}",
                  primary_path_, kept);
    return;
  }
  if (!sequence.ok()) {
    // It is never synced, so a power cut may tear it.
    spdlog::warn("{} cannot be read, and is made again from {}", mirror_path_, primary_path_);
    return;
  }
  if (mirrored.empty()) return;
  if (!records.empty() && GatewayOf(records) != GatewayOf(mirrored)) {
    displaced_gateway_ = GatewayOf(mirrored);
    return;
  }
  mirror_ = *std::move(mirror);
  if (*sequence <= sequence_) return;
  recovered_changes_ = *sequence - sequence_;
  sequence_ = *sequence;
  records = std::move(mirrored);
}

absl::Status MirroredStore::Settle(const std::vector<Record>& records) {
  if (recovered_changes_ != 0) {
    WEFT_RETURN_IF_ERROR(primary_->Replace(records, sequence_));
    spdlog::error(
        "acknowledged changes were missing from {}, because it or its -wal file was damaged, "
        "removed or replaced by an older copy: all {} were put back from {}",
        primary_path_, recovered_changes_, mirror_path_);
  }
  if (!displaced_gateway_.empty()) {
    const std::string kept = mirror_path_ + "." + displaced_gateway_;
    if (std::rename(mirror_path_.c_str(), kept.c_str()) != 0) {
      return absl::ErrnoToStatus(errno, "renaming " + mirror_path_);
    }
    spdlog::error(
        "{} was replaced by the store of another gateway: that of gateway {} is kept as {}",
        primary_path_, displaced_gateway_, kept);
  }
  RebuildMirror();
  return absl::OkStatus();
}

absl::Status MirroredStore::Put(const Record& record) {
  WEFT_RETURN_IF_ERROR(primary_->Put(record));
  sequence_ = primary_->Sequence().value_or(sequence_);
  if (mirror_ == nullptr) {
    RebuildMirror();
  } else {
    DropMirrorUnless(mirror_->Put(record));
  }
  if (files_ != nullptr) files_->OnStored(record, sequence_);
  return absl::OkStatus();
}

absl::Status MirroredStore::Erase(const std::string& name, Disposal disposal) {
  WEFT_RETURN_IF_ERROR(primary_->Erase(name));
  sequence_ = primary_->Sequence().value_or(sequence_);
  // A missing mirror waits for a Put, since this may be how an operator frees a full disk.
  if (mirror_ != nullptr) DropMirrorUnless(mirror_->Erase(name));
  if (files_ != nullptr) files_->OnErased(name, disposal, sequence_);
  return absl::OkStatus();
}

absl::Status MirroredStore::SkipTo(uint64_t sequence) {
  if (sequence <= sequence_) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(primary_->SetSequence(sequence));
  sequence_ = sequence;
  RebuildMirror();
  return absl::OkStatus();
}

void MirroredStore::RebuildMirror() { DropMirrorUnless(CopyToMirror()); }

absl::Status MirroredStore::CopyToMirror() {
  if (sequence_ == 0) {
    WEFT_RETURN_IF_ERROR(primary_->SetSequence(1));
    sequence_ = 1;
  }
  std::vector<Record> records;
  if (mirror_ == nullptr) {
    RemoveMirror();
    WEFT_ASSIGN_OR_RETURN(mirror_, Store::Open(mirror_path_, Store::Role::kMirror, records));
  }
  WEFT_RETURN_IF_ERROR(primary_->Load(records));
  return mirror_->Replace(records, sequence_);
}

void MirroredStore::DropMirrorUnless(const absl::Status& status) {
  const bool failed_before = std::exchange(mirror_fails_, !status.ok());
  if (status.ok()) return;
  RemoveMirror();
  if (failed_before) return;
  spdlog::warn("{} has no mirror until one can be written: {}", primary_path_, MessageOf(status));
}

void MirroredStore::RemoveMirror() {
  mirror_.reset();
  for (const char* suffix : {"", "-journal"}) unlink((mirror_path_ + suffix).c_str());
}

}  // namespace weft::resources
