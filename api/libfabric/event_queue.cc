#include "api/libfabric/event_queue.h"

#include <algorithm>
#include <cstring>

#include "api/libfabric/fabric.h"
#include "api/libfabric/tables.h"

namespace weft::fi {
namespace {

constexpr size_t kDefaultSize = 1024;

std::string BytesOf(const void* data, size_t size) {
  return size == 0 ? "" : std::string(static_cast<const char*>(data), size);
}

const char* DescribeEventError(fid_eq* /*queue*/, int error, const void* data, char* buffer,
                               size_t size) {
  return DescribeError(error, data, buffer, size);
}

constexpr auto kEventQueueBase = BaseTable(Entry<&FiEventQueue::Close>::Call, NotImplemented,
                                           Entry<&FiEventQueue::Control>::Call);
constexpr OpsTable<fi_ops_eq> kEventQueueOps({
    .read = Entry<&FiEventQueue::Read>::Call,
    .readerr = Entry<&FiEventQueue::ReadError>::Call,
    .write = Entry<&FiEventQueue::Write>::Call,
    .sread = Entry<&FiEventQueue::Wait>::Call,
    .strerror = DescribeEventError,
});

}  // namespace

Notice Notice::Done(uint32_t event, fid_t about, void* context, uint64_t data) {
  const fi_eq_entry entry{about, context, data};
  return {.event = event, .bytes = BytesOf(&entry, sizeof entry), .least_bytes = sizeof entry};
}

Notice Notice::OfConnection(uint32_t event, fid_t about, Info info,
                            std::span<const std::byte> data) {
  const void* const header[] = {about, info.get()};
  static_assert(sizeof header == sizeof(fi_eq_cm_entry));
  return {.event = event,
          .bytes = BytesOf(header, sizeof header) + BytesOf(data.data(), data.size()),
          .least_bytes = sizeof header,
          .info = std::move(info),
          .connection = about};
}

Notice Notice::Failed(fid_t about, void* context, uint64_t data, int number, const Status& status) {
  return {.bytes = ErrorText(status),
          .error = fi_eq_err_entry{about, context, data, number, static_cast<int>(status.code())}};
}

FiEventQueue::FiEventQueue(Fabric* fabric, const fi_eq_attr& attributes, void* context)
    : fid_eq{{kClass, context, kEventQueueBase.get()}, kEventQueueOps.get()},
      FiWaitable(attributes.wait_obj, attributes.wait_set),
      fabric_(fabric),
      size_(attributes.size != 0 ? attributes.size : kDefaultSize),
      writable_((attributes.flags & FI_WRITE) != 0) {
  JoinSet();
}

int FiEventQueue::Open(fid_fabric* fabric, fi_eq_attr* attributes, fid_eq** result, void* context) {
  if (attributes == nullptr) return -FI_EINVAL;
  if ((attributes->flags & ~(FI_WRITE | FI_AFFINITY)) != 0) {
    return Refuse(FI_EINVAL, "unknown queue flags");
  }
  if (const int error = CheckAttributes(attributes->wait_obj, attributes->wait_set)) return error;
  *result = new FiEventQueue(As<Fabric>(fabric), *attributes, context);
  return 0;
}

int FiEventQueue::Close() {
  if (users() > 0) return Refuse(FI_EBUSY, "the event queue is bound; close its users first");
  LeaveSet();
  delete this;
  return 0;
}

int FiEventQueue::Control(int command, void* argument) { return ControlWait(command, argument); }

bool FiEventQueue::Gather() {
  if (!notices_.empty()) return true;
  for (EventSource* source : sources_) {
    if (std::optional<Notice> notice = source->NextNotice()) notices_.push_back(std::move(*notice));
  }
  if (notices_.empty()) return false;
  wait_object().Wake();  // Another thread may sleep on the sources that we have just emptied.
  return true;
}

ssize_t FiEventQueue::Read(uint32_t* event, void* buffer, size_t size, uint64_t flags) {
  const std::lock_guard lock(mutex_);
  if (!Gather()) return -FI_EAGAIN;
  Notice& notice = notices_.front();
  if (notice.error) return -FI_EAVAIL;
  if (size < notice.least_bytes) return -FI_ETOOSMALL;
  size = notice.bytes.copy(static_cast<char*>(buffer), size);
  if (event != nullptr) *event = notice.event;
  if ((flags & FI_PEEK) == 0) {
    std::ignore = notice.info.release();
    notices_.pop_front();
  }
  return static_cast<ssize_t>(size);
}

ssize_t FiEventQueue::ReadError(fi_eq_err_entry* entry, uint64_t flags) {
  const std::lock_guard lock(mutex_);
  if (!Gather()) return -FI_EAGAIN;
  const Notice& notice = notices_.front();
  if (!notice.error) return -FI_EAGAIN;
  std::memcpy(entry, &*notice.error, offsetof(fi_eq_err_entry, err_data));
  const bool is_text = entry->prov_errno != static_cast<int>(ErrorCode::kRejected);
  GiveErrorData(fabric_->api_version, notice.bytes, is_text, error_data_, entry->err_data,
                entry->err_data_size);
  if ((flags & FI_PEEK) == 0) notices_.pop_front();
  return sizeof(fi_eq_err_entry);
}

ssize_t FiEventQueue::Write(uint32_t event, const void* buffer, size_t size, uint64_t /*flags*/) {
  if (!writable_) return Refuse(FI_EINVAL, "fi_eq_write needs a queue opened with FI_WRITE");
  const std::lock_guard lock(mutex_);
  if (notices_.size() >= size_) return -FI_EAGAIN;
  notices_.push_back({.event = event, .bytes = BytesOf(buffer, size), .least_bytes = size});
  wait_object().Wake();
  return static_cast<ssize_t>(size);
}

ssize_t FiEventQueue::Wait(uint32_t* event, void* buffer, size_t size, int timeout,
                           uint64_t flags) {
  const Deadline deadline(timeout);
  FiWaitable* const self = this;
  for (bool interrupted = false;;) {
    const ssize_t result = Read(event, buffer, size, flags);
    if (result != -FI_EAGAIN || interrupted || deadline.passed()) return result;
    if (PrepareToSleep({&self, 1}) == Readiness::kArmed) {
      interrupted = !wait_object().Sleep(deadline);
    }
  }
}

bool FiEventQueue::TakeNews() {
  const std::lock_guard lock(mutex_);
  return Gather();
}

bool FiEventQueue::Arm() {
  const std::lock_guard lock(mutex_);
  return std::ranges::all_of(sources_, [&](EventSource* one) { return one->Arm(wait_object()); });
}

void FiEventQueue::Add(Notice notice) {
  const std::lock_guard lock(mutex_);
  notices_.push_back(std::move(notice));
  wait_object().Wake();
}

void FiEventQueue::AddSource(EventSource* source) {
  const std::lock_guard lock(mutex_);
  sources_.push_back(source);
  wait_object().Wake();  // A thread that sleeps on this queue has yet to arm the new source.
}

void FiEventQueue::RemoveSource(EventSource* source, fid_t descriptor) {
  const std::lock_guard lock(mutex_);
  std::erase(sources_, source);
  std::erase_if(notices_, [&](const Notice& notice) { return notice.connection == descriptor; });
}

}  // namespace weft::fi
