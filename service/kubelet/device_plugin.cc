#include "service/kubelet/device_plugin.h"

#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <algorithm>
#include <optional>
#include <tuple>

#include "dataplane/base/check.h"
#include "dataplane/base/system_error.h"
#include "dataplane/base/text.h"

namespace weft::kubelet {
namespace {

using std::chrono::milliseconds;

// Pods that the kubelet admits before the plugin is back fail, so the plugin looks often.
constexpr milliseconds kCheckInterval(100);
// A kubelet that has accepted a registration and does not watch for this long has dropped it.
constexpr milliseconds kTimeToWatch(3000);
constexpr milliseconds kRetryAfterRefusal(1000);
// A pod is listed a moment after its allocation. Pauses between lookups double up to the longest.
constexpr milliseconds kFirstPause(20);
constexpr milliseconds kLongestPause(2000);

// Tells a file from a later one of the same name, which may have the same inode.
using FileIdentity = std::optional<std::tuple<ino_t, time_t, int64_t>>;

FileIdentity IdentityOf(const std::filesystem::path& path) {
  struct stat file {};
  if (stat(path.c_str(), &file) != 0) return std::nullopt;
  return std::tuple(file.st_ino, file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
}

absl::Status Canonical(const Status& status) {
  return status.ok() ? absl::OkStatus()
                     : absl::FailedPreconditionError(std::string(status.message()));
}

// Logs a lasting problem once.
void WarnIfNew(const char* what, const absl::Status& status, absl::Status& last) {
  const std::string message(status.message());
  if (!status.ok() && status != last) spdlog::warn("{}: {}", what, message);
  last = status;
}

}  // namespace

absl::StatusOr<std::unique_ptr<DevicePlugin>> DevicePlugin::Start(DevicePluginOptions options) {
  for (const auto& socket : {options.kubelet_socket(), options.pod_resources_socket()}) {
    if (access(socket.parent_path().c_str(), X_OK) == 0) continue;
    const Status cause = SystemError("cannot use " + socket.parent_path().string());
    return absl::FailedPreconditionError(Concat(
        cause.message(), ". Mount it and run as its owner, or choose another --kubelet-dir"));
  }
  Result<std::unique_ptr<Allocations>> allocations =
      Allocations::Open(options.pod_dir, options.slots);
  if (!allocations.ok()) {
    return absl::FailedPreconditionError(
        Concat(allocations.status().message(), ". Fix that, or choose another --pod-dir"));
  }
  std::unique_ptr<DevicePlugin> plugin(
      new DevicePlugin(std::move(options), *std::move(allocations)));
  WEFT_RETURN_IF_ERROR(plugin->Listen());
  plugin->registrar_ = std::jthread(std::bind_front(&DevicePlugin::StayRegistered, plugin.get()));
  plugin->namer_ = std::jthread(std::bind_front(&DevicePlugin::KeepNaming, plugin.get()));
  return plugin;
}

DevicePluginStats DevicePlugin::stats() const {
  return {.registered = registered_,
          .lookup_failing = lookup_failing_,
          .unnamed = allocations_->Unnamed().size(),
          .allocated = allocations_->allocated_count()};
}

absl::Status DevicePlugin::Listen() {
  server_.reset();  // The old server goes first, since it removes whatever socket has its name.
  const auto on_allocated = [this] {
    const std::lock_guard lock(mutex_);
    newly_allocated_ = true;
    wake_namer_.notify_one();
  };
  WEFT_ASSIGN_OR_RETURN(server_,
                        PluginServer::Start(options_.plugin_socket(), *allocations_, on_allocated));
  return absl::OkStatus();
}

// A kubelet that starts removes the plugins' sockets, and then makes its own.
void DevicePlugin::StayRegistered(const std::stop_token& stop) {
  constexpr FileIdentity::value_type kNoFile;
  auto asked_kubelet = kNoFile;
  Instant next_try;
  absl::Status problem;
  for (; !stop.stop_requested(); std::this_thread::sleep_for(kCheckInterval)) {
    const auto kubelet = IdentityOf(options_.kubelet_socket()).value_or(kNoFile);
    const bool listening = server_ != nullptr && IdentityOf(options_.plugin_socket());
    SetRegistered(listening && server_->watched());
    const bool same_kubelet = kubelet == asked_kubelet;
    if (same_kubelet && (registered_ || Now() < next_try)) continue;

    asked_kubelet = kubelet;
    // A kubelet refuses a plugin that it believes to be connected, so old streams must end.
    absl::Status status = listening && !server_->watched() ? absl::OkStatus() : Listen();
    if (status.ok()) {
      status = Register(options_.kubelet_socket(), options_.plugin_socket(), options_.resource_name,
                        stop);
    }
    if (stop.stop_requested()) break;
    WarnIfNew("cannot register with the kubelet, and will keep trying", status, problem);
    next_try = Now();
    if (!absl::IsUnavailable(status)) next_try += status.ok() ? kTimeToWatch : kRetryAfterRefusal;
  }
  SetRegistered(false);
}

void DevicePlugin::SetRegistered(bool registered) {
  if (registered_.exchange(registered) == registered) return;
  spdlog::info("{} {}", options_.resource_name,
               registered ? "is registered with the kubelet" : "is no longer registered");
  options_.on_registered(registered);
}

void DevicePlugin::KeepNaming(const std::stop_token& stop) {
  absl::Status problem;
  milliseconds pause = kFirstPause;
  while (true) {
    const absl::Status status = NamePods(stop);
    if (stop.stop_requested()) return;
    WarnIfNew("cannot name new pods, whose programs attach all the same", status, problem);
    lookup_failing_ = !status.ok();

    std::unique_lock lock(mutex_);
    wake_namer_.wait_for(lock, stop, pause, [this] { return newly_allocated_; });
    pause =
        std::exchange(newly_allocated_, false) ? kFirstPause : std::min(2 * pause, kLongestPause);
  }
}

absl::Status DevicePlugin::NamePods(const std::stop_token& stop) {
  const Status scanned = allocations_->Rescan();
  if (const std::vector<AllocationId> unnamed = allocations_->Unnamed(); !unnamed.empty()) {
    WEFT_ASSIGN_OR_RETURN(const Holders holders, ListHolders(options_.pod_resources_socket(),
                                                             options_.resource_name, stop));
    WEFT_RETURN_IF_ERROR(Canonical(allocations_->Name(unnamed, holders)));
  }
  return Canonical(scanned);
}

}  // namespace weft::kubelet
