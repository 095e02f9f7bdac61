#pragma once

#include <rdma/fi_domain.h>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <set>

#include "api/libfabric/idle.h"
#include "api/libfabric/lifetime.h"
#include "api/libfabric/provider.h"
#include "weft/domain.h"

namespace weft::fi {

class FiCounter;
class FiEventQueue;
class Fabric;

// One attachment to the gateway.
class FiDomain : public fid_domain, public Used {
 public:
  using Fid = fid_domain;
  static constexpr size_t kClass = FI_CLASS_DOMAIN;

  static int Open(fid_fabric* fabric, fi_info* info, fid_domain** result, void* context);
  static int OpenWithFlags(fid_fabric* fabric, fi_info* info, fid_domain** result, uint64_t flags,
                           void* context);
  int Close();
  int Bind(fid_t other, uint64_t flags);
  int Control(int command, void* argument);

  weft::Domain& library() { return library_; }
  const ProviderSettings& settings() const { return settings_; }
  uint32_t api_version() const;
  // Whether several threads may use one of its objects at once.
  bool is_shared() const { return is_shared_; }
  int registration_mode() const { return registration_mode_; }
  // The queue is null unless one is bound. It serves endpoints that have none of their own.
  FiEventQueue* events() const { return events_.get(); }
  bool reports_registrations() const { return reports_registrations_; }
  uint32_t NextEndpointId() { return ++last_endpoint_id_; }

  void NotePoll(bool found_something) {
    Idleness& idleness = is_shared_ ? Idleness::OfThisThread() : idleness_;
    if (found_something) {
      idleness.NoteWork();
    } else if (settings_.yield) {
      idleness.NoteEmptyPoll();
    }
  }
  // This is NotePoll(true) for a caller that knows that the domain is not shared.
  void NoteWork() { idleness_.NoteWork(); }

  // The enabled endpoints, any of which may serve a peer's access to a memory region.
  void AddEndpoint(weft::Endpoint* endpoint);
  void RemoveEndpoint(weft::Endpoint* endpoint);
  void AdvanceEndpoints();
  bool has_progress_thread() const { return progress_ == Progress::kThread; }

  // A counter whose close was refused closes with the domain, unless it is released before.
  void Adopt(FiCounter* counter);
  void Release(FiCounter* counter);

 private:
  FiDomain(Fabric* fabric, const fi_info& info, void* context);

  Use<Fabric> fabric_;
  const ProviderSettings settings_;
  const bool is_shared_;
  Idleness idleness_;
  const int registration_mode_;
  const Progress progress_;
  weft::Domain library_;
  Use<FiEventQueue> events_;
  bool reports_registrations_ = false;
  std::atomic<uint32_t> last_endpoint_id_ = 0;
  std::mutex mutex_;
  std::set<weft::Endpoint*> endpoints_;
  std::set<FiCounter*> adopted_;
  Listed<FiDomain> listed_{this};
};

}  // namespace weft::fi
