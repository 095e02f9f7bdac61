#include "api/libfabric/counter.h"

#include <algorithm>

#include "api/libfabric/domain.h"
#include "api/libfabric/poll_set.h"
#include "api/libfabric/tables.h"

namespace weft::fi {
namespace {

constexpr std::chrono::milliseconds kAdvanceInterval(1);

constexpr auto kCounterBase =
    BaseTable(Entry<&Counter::Close>::Call, NotImplemented, Entry<&Counter::Control>::Call);
constexpr Table<fi_ops_cntr> kCounterOps({
    .read = Entry<&Counter::Read>::Call,
    .readerr = Entry<&Counter::ReadErrors>::Call,
    .add = Entry<&Counter::Add>::Call,
    .set = Entry<&Counter::Set>::Call,
    .wait = Entry<&Counter::Wait>::Call,
    .adderr = Entry<&Counter::AddErrors>::Call,
    .seterr = Entry<&Counter::SetErrors>::Call,
});

int Outcome(const Status& status) { return status.ok() ? 0 : Refuse(status); }

}  // namespace

Counter::Counter(Domain* domain, const fi_cntr_attr& attributes, void* context)
    : fid_cntr{{kClass, context, kCounterBase.get()}, kCounterOps.get()},
      Waitable(attributes.wait_obj, attributes.wait_set),
      domain_(domain),
      library_(domain->library().CreateCounter().OrThrow()) {
  JoinSet();
}

int Counter::Open(fid_domain* domain, fi_cntr_attr* attributes, fid_cntr** result, void* context) {
  const fi_cntr_attr asked = attributes != nullptr ? *attributes : fi_cntr_attr{};
  if (asked.flags != 0) return Refuse(FI_EINVAL, "the flags of a counter must be 0");
  if (asked.events != FI_CNTR_EVENTS_COMP) return Refuse(FI_ENOSYS, "only completions are counted");
  if (const int error = CheckAttributes(asked.wait_obj, asked.wait_set)) return error;
  *result = new Counter(As<Domain>(domain), asked, context);
  return 0;
}

int Counter::Close() {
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

int Counter::Control(int command, void* argument) {
  if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG) return ControlWait(command, argument);
  // libfabric defines no flag for counters.
  auto* flags = static_cast<uint64_t*>(argument);
  if (flags == nullptr) return -FI_EINVAL;
  if (command == FI_GETOPSFLAG) *flags = 0;
  return *flags == 0 ? 0 : RefuseFlags(*flags);
}

void Counter::NoteRegion() { advances_domain_ = !domain_->has_progress_thread(); }

uint64_t Counter::AdvanceAndRead() {
  if (advances_domain_) domain_->AdvanceEndpoints();
  return library_.Read();
}

uint64_t Counter::Read() {
  const uint64_t count = AdvanceAndRead();
  domain_->NotePoll(count != last_read_.load(std::memory_order_relaxed));
  last_read_.store(count, std::memory_order_relaxed);
  return count;
}

uint64_t Counter::ReadErrors() { return errors_shown_ = library_.ReadErrors(); }

int Counter::Add(uint64_t amount) {
  by_poll_set_.count += amount;
  return Outcome(library_.Add(amount));
}

int Counter::Set(uint64_t value) {
  by_poll_set_.count = value;
  return Outcome(library_.Set(value));
}

int Counter::AddErrors(uint64_t amount) { return Outcome(library_.AddErrors(amount)); }

int Counter::SetErrors(uint64_t value) {
  if (value == 0) errors_shown_ = 0;
  return Outcome(library_.SetErrors(value));
}

// The library's wait wakes only for endpoints that are bound to the counter itself.
Status Counter::WaitAdvancing(uint64_t threshold, const Deadline& deadline) {
  const Deadline spin(kAdvanceInterval.count());
  for (;;) {
    Read();
    const Timeout nap = spin.passed() ? kAdvanceInterval : Timeout::zero();
    Status status = library_.Wait(threshold, std::min(nap, deadline.Remaining()));
    if (status.code() != ErrorCode::kTimedOut || deadline.passed()) return status;
  }
}

int Counter::Wait(uint64_t threshold, int timeout) {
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

bool Counter::Update(Sighting& sighting) {
  const uint64_t errors = library_.ReadErrors();
  const uint64_t count = AdvanceAndRead();
  const bool more_errors = sighting.errors.exchange(errors) != errors;
  return sighting.count.exchange(count) != count || more_errors;
}

bool Counter::TakeNews() { return Update(by_sleeper_); }

bool Counter::Arm() {
  if (advances_domain_) wait_object().WakeAfter(kAdvanceInterval);
  return watch_.Arm(wait_object(), library_);
}

bool Counter::ChangedSincePoll() { return Update(by_poll_set_); }

}  // namespace weft::fi
