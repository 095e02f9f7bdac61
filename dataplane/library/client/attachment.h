#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "dataplane/base/clock.h"
#include "dataplane/base/log_limiter.h"
#include "dataplane/base/small_thread.h"
#include "dataplane/library/buffers/region_handle.h"
#include "dataplane/library/buffers/registered_memory.h"
#include "dataplane/library/channel/mailbox.h"
#include "dataplane/library/channel/trimmer.h"
#include "dataplane/library/client/endpoint_files.h"
#include "dataplane/library/client/gateway_socket.h"
#include "dataplane/library/client/introductions.h"
#include "dataplane/library/wait/domain_lock.h"
#include "weft/domain.h"

namespace weft::internal {

// A program's standing with its gateway. One sleeping thread reads the attach socket and, when the
// gateway goes, presents the endpoints and regions to the next. It also watches for the ends of
// local peers, and runs the trimmer. Any thread may call.
class Attachment {
 public:
  static Result<std::shared_ptr<Attachment>> Create(const AttachOptions& options);
  explicit Attachment(AttachOptions options) : options_(std::move(options)) {}
  ~Attachment();

  bool inherited() const { return process_.inherited(); }
  const std::string& domain() const { return options_.domain; }
  RegionDirectory& regions() { return regions_; }
  RegistrationTable& registrations() { return registrations_; }
  Trimmer& trimmer() { return trimmer_; }
  // Null unless the domain is thread-safe.
  DomainLock* domain_lock() const { return domain_lock_.get(); }
  attach::Hello::Reply welcome() const;
  Instant CallDeadline() const { return After(Now(), options_.timeout); }

  // A sealed memfd without pages, of any size whatever the program's `ulimit -f`.
  Result<PrivateFd> CreateMemory(const char* name, uint64_t size);
  Result<attach::OpenEndpoint::Reply> OpenEndpoint(attach::OpenEndpoint request,
                                                   const std::shared_ptr<EndpointFiles>& files);
  // By its return, no gateway touches the endpoint's memory, unless it says otherwise.
  Status CloseEndpoint(EndpointId id);
  // After that has said otherwise: waits until the gateway has answered or has ended.
  void AwaitClosed(EndpointId id);
  // `fd` stays open until CloseRegion.
  Result<attach::CreateRegion::Reply> CreateRegion(const attach::CreateRegion& request, int fd);
  // Without `wait`, the gateway is told and its answer is not awaited.
  void CloseRegion(RegionKey key, bool wait);
  // `fd` is -1 for a retained draft, whose memory comes with the answer.
  Result<Answer<attach::DraftRegion>> HoldDraft(const attach::DraftRegion& draft, int fd);
  // Has it presented to each new gateway. `fd` stays open until the draft is discarded or closed.
  void WatchDraft(const attach::DraftRegion& draft, int fd);
  // One that is not retained is then like any region from CreateRegion.
  Result<RegionKey> CommitDraft(attach::DraftRegion draft, int fd);
  void DiscardDraft(attach::DraftRegion draft, bool wait);
  // Has a region that we map and do not own presented to each new gateway.
  void WatchMapping(const RegionHandle& region);
  void UnwatchMapping(const RegionHandle& region);
  Result<Answer<attach::OpenRegion>> OpenRegion(const std::string& name);
  Result<attach::Resolve::Reply> Resolve(const std::string& name, Instant deadline);
  // Never blocks. The answer goes to the endpoint's mailbox.
  void AskForIntroduction(EndpointId from, EndpointId to);

 private:
  enum class State : uint8_t { kDown, kResuming, kUp, kRefused };
  struct OwnEndpoint {
    std::string name;
    std::shared_ptr<EndpointFiles> files;
  };
  struct OwnRegion {
    attach::CreateRegion request;
    int fd;
  };
  struct OwnDraft {
    attach::DraftRegion request;
    int fd;
  };
  using Lock = std::unique_lock<std::mutex>;
  // Runs on the thread, before any later packet is read. `wanted`: the caller still waits.
  template <typename Request>
  using OnSuccess = std::function<void(const typename Request::Reply&, bool wanted)>;

  // Waits for a gateway, and asks its successor too if it goes before it has answered.
  template <typename Request>
  Result<Answer<Request>> Call(const Request& request, std::span<const int> fds, Instant deadline,
                               const OnSuccess<Request>& on_success = {});
  template <typename Request>
  Result<Answer<Request>> CallOnce(Lock& lock, const Request& request, std::span<const int> fds,
                                   Instant deadline, const OnSuccess<Request>& on_success);
  template <typename Request, typename Forget>
  Status Close(const Request& request, Forget forget);
  // Waits for `done`, which it returns. The thread can be cancelled only while that is false.
  template <typename Done>
  bool Await(Lock& lock, Instant deadline, Done done);
  Status Unavailable() const;
  void WakeThread() const;

  // The thread's side. It holds the lock except while it sleeps.
  void Run();
  void Serve(Lock& lock);
  Status Attach(Lock& lock);
  Status Resume(Lock& lock);
  Status ResumeMappings(Lock& lock);
  template <typename Request>
  Result<Answer<Request>> Exchange(Lock& lock, const Request& request,
                                   std::span<const int> fds = {});
  // Asks again while the gateway is short of something, as it keeps our place meanwhile.
  template <typename Request>
  Status Present(Lock& lock, const Request& request, std::span<const int> fds, Instant deadline);
  // Returns at the deadline, or sooner if anything has happened.
  void Sleep(Lock& lock, Instant deadline);
  // Sleeps until the socket has packets, and handles them. False if it ended or we are stopping.
  bool Pump(Lock& lock);
  void OnEvent(attach::Type type, attach::Decoder& decoder, std::vector<PrivateFd> fds);
  void OnDeleted(EndpointId id, std::string_view reason);
  // Ends every operation of every endpoint, as no gateway will serve them again.
  void OnRefused();
  Introductions::Endpoint FindEndpoint(EndpointId id) const;
  void SetGatewayDeadline(Instant deadline);
  void PublishClockLead(const EndpointFiles& files) const;

  const AttachOptions options_;
  const ProcessStamp process_;
  RegionDirectory regions_;
  RegistrationTable registrations_;
  std::unique_ptr<DomainLock> domain_lock_;
  PrivateFd wake_event_;
  Trimmer trimmer_{std::bind_front(&Attachment::WakeThread, this)};
  SmallThread thread_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  State state_ = State::kDown;
  Status trouble_;            // Why the state is kDown or kRefused.
  uint64_t connections_ = 0;  // Gateway processes that have taken us in.
  bool stopping_ = false;
  bool restart_announced_ = false;
  GatewaySocket socket_;
  Introductions introductions_{options_.domain, socket_,
                               std::bind_front(&Attachment::FindEndpoint, this)};
  attach::Hello::Reply welcome_;
  Duration clock_lead_{};  // How far the gateway's monotonic clock is ahead of ours.
  LogLimiter warnings_{std::chrono::seconds(30), 1};
  PrivateFd lock_file_;
  std::map<EndpointId, OwnEndpoint> endpoints_;
  std::map<RegionKey, OwnRegion> own_regions_;
  std::map<uint64_t, OwnDraft> drafts_;  // By number.
  std::set<const RegionHandle*> mappings_;
};

// The error of every call on a handle that is closed, moved from or inherited.
inline Status NotOpen(std::string_view what) {
  return {ErrorCode::kClosed, "the " + std::string(what) +
                                  " is closed, or belongs to the process that forked this one"};
}

// Frees a handle's state, unless the handle came through fork(): its locks, descriptors and thread
// are then the parent's business.
template <typename Pointer>
void Drop(Pointer& state) {
  if (state != nullptr && state->inherited()) {
    // Moved into storage that is never destroyed.
    alignas(Pointer) std::byte grave[sizeof(Pointer)];
    new (grave) Pointer(std::move(state));
  }
  state = nullptr;
}

}  // namespace weft::internal
