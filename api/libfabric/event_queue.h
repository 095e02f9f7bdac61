#pragma once

#include <rdma/fi_eq.h>

#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "api/libfabric/info.h"
#include "api/libfabric/lifetime.h"
#include "api/libfabric/wait.h"
#include "weft/status.h"

namespace weft::fi {

class Fabric;

// One event or error, as the program will read it.
struct Notice {
  static Notice Done(uint32_t event, fid_t about, void* context, uint64_t data);
  static Notice OfConnection(uint32_t event, fid_t about, Info info,
                             std::span<const std::byte> data);
  static Notice Failed(fid_t about, void* context, uint64_t data, int number, const Status& status);

  uint32_t event = 0;
  std::string bytes;       // This is the entry, or the error's data.
  size_t least_bytes = 0;  // A reader may leave out the bytes after these.
  Info info;               // The reader takes ownership of this.
  fid_t connection = nullptr;
  std::optional<fi_eq_err_entry> error;
};

// A connection or a passive endpoint.
class EventSource {
 public:
  // Makes progress, and returns the source's next notice if it has one.
  virtual std::optional<Notice> NextNotice() = 0;
  // This works as FiWaitable::Arm does.
  virtual bool Arm(WaitObject& wait) = 0;

 protected:
  ~EventSource() = default;
};

// An event queue belongs to the fabric and may serve several domains, so it gathers from the
// library's event queues, one for each source. Any thread may use it.
class FiEventQueue final : public fid_eq, public FiWaitable, public Used {
 public:
  using Fid = fid_eq;
  static constexpr size_t kClass = FI_CLASS_EQ;

  static int Open(fid_fabric* fabric, fi_eq_attr* attributes, fid_eq** result, void* context);
  int Close();
  int Control(int command, void* argument);
  ssize_t Read(uint32_t* event, void* buffer, size_t size, uint64_t flags);
  ssize_t ReadError(fi_eq_err_entry* entry, uint64_t flags);
  ssize_t Write(uint32_t event, const void* buffer, size_t size, uint64_t flags);
  ssize_t Wait(uint32_t* event, void* buffer, size_t size, int timeout, uint64_t flags);

  bool TakeNews() override;
  bool Arm() override;

  // Adds the outcome of a call that has succeeded, even if the queue is full.
  void Add(Notice notice);
  void AddSource(EventSource* source);
  // Also drops the unread events of that connection or passive endpoint.
  void RemoveSource(EventSource* source, fid_t descriptor);

 private:
  FiEventQueue(Fabric* fabric, const fi_eq_attr& attributes, void* context);
  // Says whether there is a notice, asking the sources if need be. It needs the lock.
  bool Gather();

  Use<Fabric> fabric_;
  const size_t size_;
  const bool writable_;
  std::mutex mutex_;
  std::deque<Notice> notices_;
  std::vector<EventSource*> sources_;
  std::string error_data_;
};

}  // namespace weft::fi
