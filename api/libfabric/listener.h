#pragma once

#include <rdma/fi_cm.h>

#include <list>
#include <mutex>
#include <optional>
#include <string>

#include "api/libfabric/event_queue.h"
#include "api/libfabric/info.h"
#include "api/libfabric/lifetime.h"
#include "weft/domain.h"

namespace weft::fi {

class Fabric;

// A passive endpoint. It is opened before any domain, so it has an attachment of its own.
class Listener final : public fid_pep, public EventSource {
 public:
  using Fid = fid_pep;

  static int Open(fid_fabric* fabric, fi_info* info, fid_pep** result, void* context);
  int Close();
  int Bind(fid_t other, uint64_t flags);
  int Control(int command, void* argument);
  int GetOption(int level, int name, void* value, size_t* size);
  int SetName(void* address, size_t size);
  int GetName(void* address, size_t* size);
  int Listen();
  int Reject(fid_t handle, const void* data, size_t size);

  std::optional<Notice> NextNotice() override;
  bool Arm(WaitObject& wait) override;

  // The handle of an fi_info may be a listener, a request, stale or null.
  static Listener* FromHandle(fid_t handle);
  static std::optional<ConnectionRequest> TakeRequest(fid_t handle);
  // Forgets a request. With `reject`, its client is told so, unless the request has had an answer.
  static void ForgetRequest(const ConnectionRequest& request, bool reject = false);
  // Frees the endpoint's name for an active endpoint, and returns it.
  std::string GiveUpName();

 private:
  static constexpr size_t kDefaultBacklog = 1024;

  struct Request {
    ::fid handle;
    ConnectionRequest request;
    bool taken = false;  // An endpoint was opened for it, and may outlive the listener.
  };

  Listener(Fabric* fabric, const fi_info& info, void* context);
  void Create(const Address& source);

  Use<Fabric> fabric_;
  Use<FiEventQueue> queue_;
  Info info_;
  weft::Domain domain_;
  weft::EventQueue events_;
  weft::Endpoint endpoint_;
  DescriptorWatch watch_;
  bool listening_ = false;
  std::mutex mutex_;  // This guards the next two members.
  size_t backlog_ = kDefaultBacklog;
  std::list<Request> requests_;  // The program has yet to accept or reject these.
  Listed<Listener> listed_{this};
};

}  // namespace weft::fi
