#include "api/libfabric/counter.h"

#include <algorithm>

#include "api/libfabric/domain.h"
#include "api/libfabric/poll_set.h"
#include "api/libfabric/tables.h"

namespace weft::fi {
namespace {

constexpr std::chrono::milliseconds kAdvanceInterval(1);

constexpr auto kCounterBase =
    BaseTable(Entry<&FiCounter::Close>::Call, NotImplemented, Entry<&FiCounter::Control>::Call);
constexpr OpsTable<fi_ops_cntr> kCounterOps({
    .read = Entry<&FiCounter::Read>::Call,
    .readerr = Entry<&FiCounter::ReadErrors>::Call,
    .add = Entry<&FiCounter::Add>::Call,
    .set = Entry<&FiCounter::Set>::Call,
    .wait = Entry<&FiCounter::Wait>::Call,
    .adderr = Entry<&FiCounter::AddErrors>::Call,
    .seterr = Entry<&FiCounter::SetErrors>::Call,
});

int Outcome(const Status& status) { return status.ok() ? 0 : Refuse(status); }

}  // namespace

FiCounter::FiCounter(FiDomain* domain, const fi_cntr_attr& attributes, void* context)
    : fid_cntr{{kClass, context, kCounterBase.get()}, kCounterOps.get()},
      FiWaitable(attributes.wait_obj, attributes.wait_set),
      domain_(domain),
      library_(domain->library().CreateCounter().OrThrow()) {
  JoinSet();
}

int FiCounter::Open(fid_domain* domain, fi_cntr_attr* attributes, fid_cntr** result,
                    void* context) {
  const fi_cntr_attr asked = attributes != nullptr ? *attributes : fi_cntr_attr{};
  if (asked.flags != 0) return Refuse(FI_EINVAL, "the flags of a counter must be 0");
  if (asked.events != FI_CNTR_EVENTS_COMP) return Refuse(FI_ENOSYS, "only completions are counted");
  if (const int error = CheckAttributes(asked.wait_obj, asked.wait_set)) return error;
  *result = new FiCounter(As<FiDomain>(domain), asked, context);
  return 0;
}

int FiCounter::Close() {
  if (users() > 0) {
    domain_->Adopt(this);
    return Refuse(FI_EBUSY, "the counter is bound; close its endpoints and regions first");
  }
  LeaveSet();
  watch_.Stop();
  if (const Status closed = library_.Close(); closed.code() == ErrorCode::kBusy) {
    JoinSet();
    domain_->Adopt(this);
    return Refuse(closed);
  }
  PollSet::Forget(&fid);
  domain_->Release(this);
  delete this;
  return 0;
}

int FiCounter::Control(int command, void* argument) {
  if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG) return ControlWait(command, argument);
  // libfabric defines no flag for counters.
  auto* flags = static_cast<uint64_t*>(argument);
  if (flags == nullptr) return -FI_EINVAL;
  if (command == FI_GETOPSFLAG) *flags = 0;
  return *flags == 0 ? 0 : RefuseFlags(*flags);
}

void FiCounter::NoteRegion() { advances_domain_ = !domain_->has_progress_thread(); }

uint64_t FiCounter::AdvanceAndRead() {
  if (advances_domain_) domain_->AdvanceEndpoints();
  return library_.Read();
}

uint64_t FiCounter::Read() {
  const uint64_t count = AdvanceAndRead();
  domain_->NotePoll(count != last_read_.load(std::memory_order_relaxed));
  last_read_.store(count, std::memory_order_relaxed);
  return count;
}

uint64_t FiCounter::ReadErrors() { return errors_shown_ = library_.ReadErrors(); }

int FiCounter::Add(uint64_t amount) {
  by_poll_set_.count += amount;
  return Outcome(library_.Add(amount));
}

int FiCounter::Set(uint64_t value) {
  by_poll_set_.count = value;
  return Outcome(library_.Set(value));
}

int FiCounter::AddErrors(uint64_t amount) { return Outcome(library_.AddErrors(amount)); }

int FiCounter::SetErrors(uint64_t value) {
  if (value == 0) errors_shown_ = 0;
  return Outcome(library_.SetErrors(value));
}

// The library's wait wakes only for endpoints that are bound to the counter itself.
Status FiCounter::WaitAdvancing(uint64_t threshold, const Deadline& deadline) {
  const Deadline spin(kAdvanceInterval.count());
  for (;;) {
    Read();
    const Timeout nap = spin.passed() ? kAdvanceInterval : Timeout::zero();
    Status status = library_.Wait(threshold, std::min(nap, deadline.Remaining()));
    if (status.code() != ErrorCode::kTimedOut || deadline.passed()) return status;
  }
}

int FiCounter::Wait(uint64_t threshold, int timeout) {
  const Deadline deadline(timeout);
  if (const uint64_t errors = library_.ReadErrors();
      errors != errors_shown_ && library_.Read() < threshold) {
    errors_shown_ = errors;
    return -FI_EAVAIL;
  }
  const Status status = advances_domain_ ? WaitAdvancing(threshold, deadline)
                                         : library_.Wait(threshold, deadline.Remaining());
  if (status.ok()) return 0;
  if (status.code() == ErrorCode::kTimedOut) return -FI_ETIMEDOUT;
  ReadErrors();
  return Refuse(FI_EAVAIL, status.message());
}

bool FiCounter::Update(Sighting& sighting) {
  const uint64_t errors = library_.ReadErrors();
  const uint64_t count = AdvanceAndRead();
  const bool more_errors = sighting.errors.exchange(errors) != errors;
  return sighting.count.exchange(count) != count || more_errors;
}

bool FiCounter::TakeNews() { return Update(by_sleeper_); }

bool FiCounter::Arm() {
  if (advances_domain_) wait_object().WakeAfter(kAdvanceInterval);
  return watch_.Arm(wait_object(), library_);
}

bool FiCounter::ChangedSincePoll() { return Update(by_poll_set_); }

}  // namespace weft::fi
