// put, cat and reset.
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <optional>
#include <system_error>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "dataplane/base/unique_fd.h"
#include "service/text/quantity.h"
#include "service/text/quote.h"
#include "service/weftctl/commands.h"
#include "service/weftctl/console.h"
#include "weft/v1/gateway.pb.h"

namespace weft::ctl {
namespace {

constexpr size_t kChunkBytes = 1 << 20;

// A version is the size and the time of modification. Unlike the time of the last change of status,
// that time stays when a file is renamed or replaced.
using Version = std::tuple<off_t, time_t, int64_t>;
Version VersionOf(const struct stat& file) {
  return {file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec};
}

uint64_t AddToChecksum(uint64_t checksum, const std::string& chunk) {
  return XXH3_64bits_withSeed(chunk.data(), chunk.size(), checksum);
}

// A file, a pipe or a device.
class InputFile {
 public:
  absl::Status Open(const std::string& path) {
    name_ = path == "-" ? "standard input" : text::Quote(path);
    fd_.Reset(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC));
    struct stat about {};
    if (!fd_.valid() || fstat(fd_.get(), &about) != 0) return Unreadable(errno);
    if (S_ISDIR(about.st_mode)) return Unreadable(EISDIR);
    // Files of /proc and /sys have no blocks, and sizes that mean nothing.
    const bool size_is_real = about.st_blocks > 0 || about.st_size > off_t{kChunkBytes};
    if (S_ISREG(about.st_mode) && size_is_real) {
      start_ = lseek(fd_.get(), 0, SEEK_CUR);
      size_ = std::max<off_t>(0, about.st_size - start_);
      version_ = VersionOf(about);
    }
    return absl::OkStatus();
  }

  // The size is 0 if it is not known in advance.
  uint64_t size() const { return size_; }

  // Leaves `chunk` short only at the end, and only if all that was read is one version of a file.
  absl::Status Read(std::string& chunk) {
    WEFT_RETURN_IF_ERROR(Fill(chunk));
    total_ += chunk.size();
    const bool last = chunk.size() < kChunkBytes;
    if (size_ != 0 && (total_ > size_ || (last && total_ < size_))) {
      return Resized();
    }
    if (version_) {
      checksum_ = AddToChecksum(checksum_, chunk);
      if (last) WEFT_RETURN_IF_ERROR(CompareWithSecondReading());
      struct stat about {};
      if (fstat(fd_.get(), &about) != 0) return Unreadable(errno);
      if (about.st_size != std::get<0>(*version_)) return Resized();
      if (VersionOf(about) != *version_) return Changed();
    }
    // Ctrl-C also ends the pipe's writer, and that end must not pass for the end of the data.
    return CheckInterrupt();
  }

 private:
  absl::Status Fill(std::string& chunk) {
    chunk.resize(kChunkBytes);
    size_t filled = 0;
    while (filled < chunk.size()) {
      pollfd readable{.fd = fd_.get(), .events = POLLIN};
      const int ready = poll(&readable, 1, kInterruptCheckPeriod.count());
      WEFT_RETURN_IF_ERROR(CheckInterrupt());
      if (ready <= 0) continue;
      const ssize_t count = read(fd_.get(), chunk.data() + filled, chunk.size() - filled);
      if (count == 0) break;
      if (count < 0 && errno != EINTR && errno != EAGAIN) return Unreadable(errno);
      if (count > 0) filled += count;
    }
    chunk.resize(filled);
    return absl::OkStatus();
  }

  // A file's time misses writes through a mapping, those within one tick of the clock, and those
  // whose writer sets it back.
  absl::Status CompareWithSecondReading() {
    if (lseek(fd_.get(), start_, SEEK_SET) < 0) return Unreadable(errno);
    uint64_t checksum = 0;
    std::string chunk;
    for (uint64_t done = 0; done <= size_; done += kChunkBytes) {
      WEFT_RETURN_IF_ERROR(Fill(chunk));
      checksum = AddToChecksum(checksum, chunk);
    }
    return checksum == checksum_ ? absl::OkStatus() : Changed();
  }

  absl::Status Resized() const {
    return absl::AbortedError(name_ + " changed its size while it was being read");
  }

  absl::Status Changed() const {
    return absl::AbortedError(name_ + " changed while it was being read");
  }

  absl::Status Unreadable(int error) const {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read ", name_, ": ", std::generic_category().message(error)));
  }

  std::string name_;
  UniqueFd fd_;
  uint64_t size_ = 0;
  uint64_t total_ = 0;
  // Only a regular file uses these three members.
  std::optional<Version> version_;
  off_t start_ = 0;
  uint64_t checksum_ = 0;
};

absl::StatusOr<ResourceName> ParseLocalRegion(const std::string& text) {
  if (text.substr(0, text.find('/')).find(':') != std::string::npos) {
    return absl::InvalidArgumentError(
        absl::StrCat("invalid region name ", text::Quote(text),
                     ": write it as F/D/R, and name another gateway with --gateway HOST:PORT"));
  }
  return ParseName(RegionKind(), text);
}

// Fails only for the source's faults. The call's Finish reports those of the gateway.
absl::Status Upload(InputFile& source, v1::WriteRegionRequest request, ClientCall& stream) {
  while (stream.Write(request) && !request.finish()) {
    request.clear_target();
    WEFT_RETURN_IF_ERROR(source.Read(*request.mutable_data()));
    request.set_finish(request.data().size() < kChunkBytes);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Put(GatewayClient& gateway, const Options& options) {
  WEFT_ASSIGN_OR_RETURN(const ResourceName name, ParseLocalRegion(options.name));
  v1::WriteRegionRequest first;
  v1::CreateRegionRequest& create = *first.mutable_create();
  WEFT_RETURN_IF_ERROR(ReadSettings(RegionKind(), options, *create.mutable_region()).status());
  InputFile source;
  WEFT_RETURN_IF_ERROR(source.Open(options.file));
  create.set_parent(name.Parent().Full());
  create.set_region_id(name.ids.back());
  create.mutable_region()->set_size_bytes(source.size());
  create.mutable_region()->set_retain(true);

  CatchInterrupts();
  const std::unique_ptr<ClientCall> stream = gateway.Open("WriteRegion");
  const absl::Status uploaded = Upload(source, std::move(first), *stream);
  // Ending the stream unfinished, and not just dropping it, waits until the gateway has cleaned up.
  v1::Region region;
  const absl::Status stored = stream->Conclude(region);
  if (!uploaded.ok()) return Annotate("", uploaded, ". The region was not made");
  WEFT_RETURN_IF_ERROR(stored);
  return Report(RegionKind(), region,
                absl::StrCat(name.Described(), " created (",
                             text::FormatApproximateSize(region.size_bytes()), ")"),
                options);
}

absl::Status Cat(GatewayClient& gateway, const Options& options) {
  WEFT_ASSIGN_OR_RETURN(const ResourceName name, ParseLocalRegion(options.name));
  if (options.length == 0U) {
    return absl::InvalidArgumentError("--length must be above 0: leave it out to read to the end");
  }
  v1::ReadRegionRequest request;
  request.set_name(name.Full());
  request.set_offset(options.offset);
  request.set_length(options.length.value_or(0));
  request.set_allow_incomplete(options.allow_incomplete);
  const std::unique_ptr<ClientCall> stream = gateway.Subscribe("ReadRegion", request);
  v1::ReadRegionResponse response;
  while (stream->Read(response)) WEFT_RETURN_IF_ERROR(Print(response.data()));
  return stream->Finish();
}

absl::Status Reset(GatewayClient& gateway, const Options& options) {
  const std::array kinds = {&RegionKind()};
  WEFT_RETURN_IF_ERROR(FindKind(options.kind, kinds).status());
  WEFT_ASSIGN_OR_RETURN(const ResourceName name, ParseLocalRegion(options.name));
  v1::ResetRegionRequest request;
  request.set_name(name.Full());
  request.set_force(options.force);
  v1::Region region;
  WEFT_RETURN_IF_ERROR(gateway.Call("ResetRegion", request, region));
  return Report(RegionKind(), region, name.Described() + " reset", options);
}

}  // namespace weft::ctl
