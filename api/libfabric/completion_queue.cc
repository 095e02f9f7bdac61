#include "api/libfabric/completion_queue.h"

#include <algorithm>

#include "api/libfabric/blocking_read.h"
#include "api/libfabric/domain.h"
#include "api/libfabric/endpoint.h"
#include "api/libfabric/newer_abi.h"
#include "api/libfabric/poll_set.h"
#include "api/libfabric/tables.h"

namespace weft::fi {
namespace {

static_assert(kNoUserId == FI_ADDR_NOTAVAIL);

constexpr size_t FlagsIndex(Operation operation, bool tagged, bool has_data, bool released) {
  return static_cast<size_t>(operation) * 8 + size_t{released} * 4 + size_t{has_data} * 2 +
         size_t{tagged};
}

// A table gives an operation's flags quicker than four tests would. Every completion here names an
// operation.
constexpr auto kFlags = [] {
  constexpr uint32_t kByOperation[kOperationCount] = {
      FI_MSG | FI_SEND,          FI_MSG | FI_RECV,         FI_RMA | FI_READ,
      FI_RMA | FI_WRITE,         FI_ATOMIC | FI_WRITE,     FI_ATOMIC | FI_READ,
      FI_RMA | FI_REMOTE_READ,   FI_RMA | FI_REMOTE_WRITE, FI_ATOMIC | FI_REMOTE_WRITE,
      FI_ATOMIC | FI_REMOTE_READ};
  std::array<uint32_t, kOperationCount * 8> table{};
  for (size_t i = 0; i < table.size(); ++i) {
    table[i] = kByOperation[i / 8];
    if ((i & FlagsIndex({}, true, false, false)) != 0) table[i] ^= FI_MSG | FI_TAGGED;
    if ((i & FlagsIndex({}, false, true, false)) != 0) table[i] |= FI_REMOTE_CQ_DATA;
    if ((i & FlagsIndex({}, false, false, true)) != 0) table[i] |= FI_MULTI_RECV;
  }
  return table;
}();

// Each of libfabric's entry formats extends the one before it, so one function fills them all.
template <typename Format>
[[gnu::always_inline]] inline void Convert(const Completion& completion, Format& entry) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it was a pointer when it was posted.
  entry.op_context = reinterpret_cast<void*>(completion.context);
  if constexpr (sizeof(Format) >= sizeof(fi_cq_msg_entry)) {
    entry.flags = kFlags[FlagsIndex(completion.operation, completion.tagged, completion.has_data,
                                    completion.released)];
    entry.len = completion.size;
  }
  if constexpr (sizeof(Format) >= sizeof(fi_cq_data_entry)) {
    entry.buf = completion.buffer;
    entry.data = completion.data;
  }
  if constexpr (sizeof(Format) >= sizeof(fi_cq_tagged_entry)) entry.tag = completion.tag;
}

bool IsArrival(const Completion& completion) {
  return completion.operation == Operation::kReceive ||
         completion.operation >= Operation::kRemoteRead;
}

bool LacksSource(const Completion& completion) {
  return completion.user_id == kNoUserId && IsArrival(completion);
}

fi_addr_t SourceOf(const Completion& completion) {
  return IsArrival(completion) ? completion.user_id : FI_ADDR_NOTAVAIL;
}

// Other providers give no error data with these failures, and programs that expect one of them do
// not always initialize err_data.
bool IsRoutine(ErrorCode code) {
  return code == ErrorCode::kNotFound || code == ErrorCode::kCancelled ||
         code == ErrorCode::kTruncated;
}

const char* DescribeCompletionError(fid_cq* /*queue*/, int error, const void* data, char* buffer,
                                    size_t size) {
  return DescribeError(error, IsRoutine(static_cast<ErrorCode>(error)) ? nullptr : data, buffer,
                       size);
}

template <typename Format>
[[gnu::flatten]] ssize_t ReadInOneCall(fid_cq* queue, void* entries, size_t count) {
  return Entry<&FiCompletionQueue::Read<Format>>::Call(queue, entries, count);
}

constexpr auto kCompletionQueueBase =
    BaseTable(Entry<&FiCompletionQueue::Close>::Call, NotImplemented,
              Entry<&FiCompletionQueue::Control>::Call);
template <typename Format>
constexpr OpsTable<fi_ops_cq> kCompletionQueueOps({
    .read = ReadInOneCall<Format>,
    .readfrom = Entry<&FiCompletionQueue::ReadFrom<Format>>::Call,
    .readerr = Entry<&FiCompletionQueue::ReadError>::Call,
    .sread = Entry<&FiCompletionQueue::Wait<Format>>::Call,
    .sreadfrom = Entry<&FiCompletionQueue::WaitFrom<Format>>::Call,
    .signal = Entry<&FiCompletionQueue::Signal>::Call,
    .strerror = DescribeCompletionError,
});

fi_ops_cq* TableFor(fi_cq_format format) {
  switch (format) {
    case FI_CQ_FORMAT_UNSPEC:
    case FI_CQ_FORMAT_CONTEXT:
      return kCompletionQueueOps<fi_cq_entry>.get();
    case FI_CQ_FORMAT_MSG:
      return kCompletionQueueOps<fi_cq_msg_entry>.get();
    case FI_CQ_FORMAT_DATA:
      return kCompletionQueueOps<fi_cq_data_entry>.get();
    case FI_CQ_FORMAT_TAGGED:
      return kCompletionQueueOps<fi_cq_tagged_entry>.get();
  }
  return nullptr;
}

}  // namespace

FiCompletionQueue::FiCompletionQueue(FiDomain* domain, const fi_cq_attr& attributes,
                                     fi_ops_cq* table, void* context)
    : fid_cq{{kClass, context, kCompletionQueueBase.get()}, table},
      FiWaitable(attributes.wait_obj, attributes.wait_set),
      domain_(domain),
      is_shared_(domain->is_shared()),
      size_(attributes.size != 0 ? attributes.size
                                 : domain->settings().tx_size + domain->settings().rx_size),
      library_(domain->library().CreateQueue({.size = size_}).OrThrow()),
      is_plain_(!is_shared_) {
  JoinSet();
}

int FiCompletionQueue::Open(fid_domain* domain, fi_cq_attr* attributes, fid_cq** result,
                            void* context) {
  if (attributes == nullptr) return -FI_EINVAL;
  if ((attributes->flags & ~FI_AFFINITY) != 0) return Refuse(FI_EINVAL, "unknown queue flags");
  if (const int error = CheckAttributes(attributes->wait_obj, attributes->wait_set)) return error;
  fi_ops_cq* table = TableFor(attributes->format);
  if (table == nullptr) return Refuse(FI_ENOSYS, "unknown completion format");
  *result = new FiCompletionQueue(As<FiDomain>(domain), *attributes, table, context);
  if (attributes->format == FI_CQ_FORMAT_UNSPEC) attributes->format = FI_CQ_FORMAT_CONTEXT;
  return 0;
}

int FiCompletionQueue::Close() {
  if (users() > 0) return Refuse(FI_EBUSY, "the queue is bound; close its endpoints first");
  LeaveSet();
  PollSet::Forget(&fid);
  delete this;
  return 0;
}

int FiCompletionQueue::Control(int command, void* argument) {
  return ControlWait(command, argument);
}

inline std::unique_lock<std::mutex> FiCompletionQueue::Lock() {
  return is_shared_ ? std::unique_lock(mutex_) : std::unique_lock<std::mutex>();
}

template <typename Format>
ssize_t FiCompletionQueue::Take(Format* entries, size_t count, fi_addr_t* sources) {
  if (!held_.empty() || count == 0) return TakeHeld(entries, count, sources);
  return Deliver(library_.Poll({batch_.data(), std::min(count, kBatchSize)}), entries, sources);
}

template <typename Format>
[[gnu::noinline]] ssize_t FiCompletionQueue::Deliver(size_t polled, Format* entries,
                                                     fi_addr_t* sources) {
  if (polled == 0) return -FI_EAGAIN;
  const bool needs_source =
      sources != nullptr || reports_strangers_.load(std::memory_order_relaxed);
  for (size_t i = 0; i < polled; ++i) {
    const Completion& completion = batch_[i];
    if (!completion.status.ok() || (needs_source && LacksSource(completion))) [[unlikely]] {
      for (size_t rest = i; rest < polled; ++rest) Hold(std::move(batch_[rest]), needs_source);
      return i > 0 ? static_cast<ssize_t>(i) : TakeHeld(entries, polled, sources);
    }
    Convert(completion, entries[i]);
    if (sources != nullptr) sources[i] = SourceOf(completion);
  }
  return static_cast<ssize_t>(polled);
}

template <typename Format>
[[gnu::noinline]] ssize_t FiCompletionQueue::TakeHeld(Format* entries, size_t count,
                                                      fi_addr_t* sources) {
  if (count == 0 && !HoldOne()) return -FI_EAGAIN;
  if (held_.front().is_error()) return -FI_EAVAIL;
  size_t taken = 0;
  for (; taken < count && !held_.empty() && !held_.front().is_error(); ++taken) {
    Convert(held_.front().completion, entries[taken]);
    if (sources != nullptr) sources[taken] = SourceOf(held_.front().completion);
    DropHeld();
  }
  return static_cast<ssize_t>(taken);
}

void FiCompletionQueue::Hold(Completion completion, bool wants_source) {
  if (!is_shared_) is_plain_ = false;
  Held& held = held_.emplace_back(Held{std::move(completion)});
  if (wants_source && held.completion.status.ok() && LacksSource(held.completion)) {
    const std::lock_guard lock(receivers_mutex_);
    const auto receiver = std::ranges::find(receivers_, held.completion.endpoint, &FiEndpoint::id);
    if (receiver != receivers_.end()) held.stranger = (*receiver)->IdentifySender(held.completion);
  }
  WakeWaiters();
}

bool FiCompletionQueue::HoldOne() {
  if (library_.Poll({batch_.data(), held_.empty() ? size_t{1} : 0}) > 0) {
    Hold(std::move(batch_[0]), true);
  }
  return !held_.empty();
}

void FiCompletionQueue::DropHeld() {
  held_.pop_front();
  if (!is_shared_) is_plain_ = held_.empty() && !reports_strangers_;
}

void FiCompletionQueue::WakeWaiters() {
  if (waiters_.users() > 0) library_.Interrupt();
}

template <typename Format>
inline ssize_t FiCompletionQueue::Read(void* entries, size_t count) {
  if (!is_plain_ || count == 0) [[unlikely]] {
    return ReadFrom<Format>(entries, count, nullptr);
  }
  const size_t polled = library_.Poll({batch_.data(), std::min(count, kBatchSize)});
  if (polled == 0) {
    domain_->NotePoll(false);
    return -FI_EAGAIN;
  }
  auto* entry = static_cast<Format*>(entries);
  for (size_t i = 0; i < polled; ++i) {
    if (!batch_[i].status.ok()) [[unlikely]] {
      return Deliver(polled, entry, nullptr);
    }
    Convert(batch_[i], entry[i]);
  }
  domain_->NoteWork();
  return static_cast<ssize_t>(polled);
}

template <typename Format>
[[gnu::noinline]] ssize_t FiCompletionQueue::ReadFrom(void* entries, size_t count,
                                                      fi_addr_t* sources) {
  ssize_t result = 0;
  {
    const auto lock = Lock();
    result = Take(static_cast<Format*>(entries), count, sources);
  }
  // A failure does not count as work, because a program that waits by peeking gets one after
  // another.
  domain_->NotePoll(result > 0);
  return result;
}

template <typename Format>
ssize_t FiCompletionQueue::Wait(void* entries, size_t count, const void* condition, int timeout) {
  return WaitFrom<Format>(entries, count, nullptr, condition, timeout);
}

// A threshold is only a hint, and the first entry ends the wait.
template <typename Format>
ssize_t FiCompletionQueue::WaitFrom(void* entries, size_t count, fi_addr_t* sources,
                                    const void* /*condition*/, int timeout) {
  const Deadline deadline(timeout);
  const uint64_t signals_before = signals_seen_;
  BlockingRead read(library_);
  auto lock = Lock();
  for (;;) {
    const ssize_t result = Take(static_cast<Format*>(entries), count, sources);
    const bool signalled = result == -FI_EAGAIN && signals_ != signals_before;
    if (signalled) signals_seen_ = signals_.load();
    // An interruption may have reached only this thread, so it wakes the other waiters.
    if (signalled || !held_.empty()) WakeWaiters();
    if (result != -FI_EAGAIN || signalled || read.interrupted() || deadline.passed()) return result;

    std::optional<Completion> arrived;
    {
      // The thread may be cancelled in its wait.
      const Use<Used> waiting(&waiters_);
      lock = {};
      arrived = read.Wait(deadline.Remaining());
      lock = Lock();
    }
    if (arrived) Hold(*std::move(arrived), sources != nullptr || reports_strangers_);
  }
}

ssize_t FiCompletionQueue::ReadError(fi_cq_err_entry* entry, uint64_t /*flags*/) {
  const auto lock = Lock();
  if ((held_.empty() && !HoldOne()) || !held_.front().is_error()) return -FI_EAGAIN;
  const auto& [completion, stranger] = held_.front();
  const ErrorCode code = completion.status.code();
  Convert(completion, *entry);
  entry->olen = code == ErrorCode::kTruncated ? completion.message_size - completion.size : 0;
  // Only a peek ends with kNotFound.
  entry->err = code == ErrorCode::kNotFound ? FI_ENOMSG : ErrorNumber(code);
  entry->prov_errno = static_cast<int>(code);
  std::string data;
  if (stranger) {
    entry->err = FI_EADDRNOTAVAIL;
    data.assign(reinterpret_cast<const char*>(stranger->bytes.data()), Address::kSize);
  } else if (!IsRoutine(code)) {
    data = ErrorText(completion.status);
  }
  GiveErrorData(domain_->api_version(), std::move(data), !stranger, error_data_, entry->err_data,
                entry->err_data_size);
  if (domain_->api_version() >= NewerErrorEntry::kSince) {
    reinterpret_cast<NewerErrorEntry*>(entry)->src_addr = SourceOf(completion);
  }
  DropHeld();
  return 1;
}

int FiCompletionQueue::Signal() {
  ++signals_;
  library_.Interrupt();
  wait_object().Wake();
  return 0;
}

bool FiCompletionQueue::TakeNews() {
  const uint64_t signals = signals_;
  return signals_seen_.exchange(signals) != signals || HasEntries();
}

bool FiCompletionQueue::Arm() { return watch_.Arm(wait_object(), library_); }

bool FiCompletionQueue::HasEntries() {
  const auto lock = Lock();
  return HoldOne();
}

bool FiCompletionQueue::HasRoom() {
  const auto lock = Lock();
  return held_.size() < size_;
}

void FiCompletionQueue::Add(const Completion& completion) {
  if (library_.Post(completion).ok()) return;
  const auto lock = Lock();
  Hold(completion, true);
}

void FiCompletionQueue::AddReceiver(FiEndpoint* endpoint) {
  const std::lock_guard lock(receivers_mutex_);
  receivers_.push_back(endpoint);
  if (!endpoint->Has(FI_SOURCE_ERR)) return;
  reports_strangers_ = true;
  if (!is_shared_) is_plain_ = false;
}

void FiCompletionQueue::RemoveReceiver(FiEndpoint* endpoint) {
  const std::lock_guard lock(receivers_mutex_);
  std::erase(receivers_, endpoint);
}

}  // namespace weft::fi
