#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "dataplane/base/unique_fd.h"
#include "service/attach/attach_listener.h"
#include "service/attach/pod_origin.h"
#include "service/kubelet/pod_directory.h"

namespace weft::attach {

// An attach socket in each directory that the device plugin has given to a pod. A thread follows
// the plugin's changes, and sleeps between them.
class PodSockets {
 public:
  struct Accepted {
    UniqueFd socket;
    std::shared_ptr<const PodOrigin> origin;
  };
  using NameObserver = std::function<void(const PodOrigin&)>;

  // The directories that exist are served on return. `pod_dir` itself may come later. `on_named`
  // hears of each origin that gets its name.
  static Result<std::unique_ptr<PodSockets>> Start(const std::filesystem::path& pod_dir,
                                                   NameObserver on_named);
  ~PodSockets();

  // The descriptor is readable while a client waits at any of the sockets.
  int fd() const { return epoll_.get(); }
  // Takes the sockets in turn, and fails with kTryAgain if no client waits.
  Result<Accepted> Accept();

 private:
  struct Socket {
    std::unique_ptr<AttachListener> listener;
    std::shared_ptr<PodOrigin> origin;
  };

  PodSockets(const std::filesystem::path& pod_dir, NameObserver on_named);

  void Run();
  // Makes the sockets match the directory, and sets settled_.
  void Refresh();
  Status Follow();
  Status Serve(const kubelet::AllocationId& id, bool has_pod);

  const kubelet::PodDirectory directory_;
  const NameObserver on_named_;
  const UniqueFd epoll_;
  const UniqueFd stop_;
  UniqueFd changes_;
  bool settled_ = false;  // Every directory is served, and a change will wake the thread.
  std::string last_problem_;
  // Only the thread changes sockets_. Others hold this lock to keep the sockets in epoll_ alive.
  std::mutex mutex_;
  std::map<kubelet::AllocationId, Socket> sockets_;
  std::thread thread_;
};

}  // namespace weft::attach
