#include "weft/registration.h"

#include "dataplane/base/check.h"
#include "dataplane/library/client/handles.h"

namespace weft {

Registration::Registration() = default;
Registration::Registration(std::unique_ptr<internal::RegistrationState> state)
    : state_(std::move(state)) {}
Registration::Registration(Registration&&) noexcept = default;
Registration::~Registration() { Close().IgnoreError(); }

Registration& Registration::operator=(Registration&& other) noexcept {
  Registration old(std::move(other));
  std::swap(state_, old.state_);
  return *this;
}

uint64_t Registration::key() const { return state_ != nullptr ? state_->memory->key : 0; }
uint64_t Registration::base() const { return state_ != nullptr ? state_->memory->base : 0; }

Status Registration::Bind(CompletionCounter& counter) {
  if (!internal::IsOpen(state_)) return internal::NotOpen("registration");
  WEFT_RETURN_IF_ERROR(internal::CheckCompanion(*state_, counter.state_, "counter"));
  return Locked(state_->attachment().domain_lock(), [&]() -> Status {
    if (state_->memory->counter != nullptr) {
      return {ErrorCode::kAlreadyExists, "the registration has a counter already"};
    }
    state_->memory->counter = counter.state_;
    ++counter.state_->registrations;
    return {};
  });
}

Status Registration::Close() {
  if (internal::IsOpen(state_)) {
    state_->attachment().registrations().Remove(*state_->memory);
    if (state_->memory->counter != nullptr) --state_->memory->counter->registrations;
  }
  internal::Drop(state_);
  return {};
}

}  // namespace weft
