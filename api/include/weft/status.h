// How Weft reports failure: a code for programs, and a message that names the cause for people.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#define WEFT_API __attribute__((visibility("default")))

namespace weft {

// The numbers are stable: they travel between processes and between releases.
enum class ErrorCode : uint8_t {
  kOk = 0,
  kTryAgain = 1,             // A queue is full. Nothing was accepted: poll, then call again.
  kTimedOut = 2,             // A wait ended. Operations in flight are still in flight.
  kInvalidArgument = 3,      // The call can never succeed as written.
  kNotFound = 4,             // No such domain, endpoint or region.
  kAlreadyExists = 5,        // The name is taken.
  kPermissionDenied = 6,     // A capability, right or secret is missing.
  kResourceExhausted = 7,    // A quota or a limit of the system was reached.
  kBusy = 8,                 // The object is in use.
  kTruncated = 9,            // The message was longer than the buffer.
  kInvalidKey = 10,          // No region, registration or grant has this key any more.
  kOutOfRange = 11,          // The range lies outside what the key opens.
  kCancelled = 12,           // The operation was withdrawn.
  kPeerGone = 13,            // The peer closed its endpoint or died.
  kPeerUnreachable = 14,     // The peer's gateway stayed silent for too long.
  kGatewayUnavailable = 15,  // This node's gateway does not answer.
  kProtocolError = 16,       // The other side broke the protocol or shares no version of it.
  kDataLoss = 17,            // The region's memory was lost, or is only partly filled.
  kClosed = 18,              // The handle was closed, deleted, or inherited through fork().
  kInternal = 19,            // A system call failed unexpectedly.
  kOutcomeUnknown = 20,      // A gateway died with the operation, which may have taken effect.
  kRejected = 21,            // The other side refused the connection.
  kNotSupported = 22,        // This library, gateway or endpoint cannot do what was asked for.
};
inline constexpr size_t kErrorCodeCount = 23;

// Returns the code in snake case, as the metrics spell it: "peer_gone".
constexpr std::string_view ErrorCodeName(ErrorCode code) {
  constexpr std::string_view kNames[kErrorCodeCount] = {"ok",
                                                        "try_again",
                                                        "timed_out",
                                                        "invalid_argument",
                                                        "not_found",
                                                        "already_exists",
                                                        "permission_denied",
                                                        "resource_exhausted",
                                                        "busy",
                                                        "truncated",
                                                        "invalid_key",
                                                        "out_of_range",
                                                        "cancelled",
                                                        "peer_gone",
                                                        "peer_unreachable",
                                                        "gateway_unavailable",
                                                        "protocol_error",
                                                        "data_loss",
                                                        "closed",
                                                        "internal",
                                                        "outcome_unknown",
                                                        "rejected",
                                                        "not_supported"};
  const auto index = static_cast<size_t>(code);
  return index < kErrorCodeCount ? kNames[index] : "unknown";
}

// OrThrow() throws this. Weft itself never does.
class WEFT_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

// Success, or a code and a message. One pointer wide; copying allocates nothing.
class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(ErrorCode code, std::string message)
      : failure_(code == ErrorCode::kOk ? nullptr : new Failure{1, code, std::move(message)}) {}
  Status(const Status& other) : failure_(other.failure_) {
    if (failure_ != nullptr) failure_->references.fetch_add(1, std::memory_order_relaxed);
  }
  Status(Status&& other) noexcept : failure_(std::exchange(other.failure_, nullptr)) {}
  Status& operator=(const Status& other) { return *this = Status(other); }
  Status& operator=(Status&& other) noexcept {
    Failure* old = std::exchange(failure_, std::exchange(other.failure_, nullptr));
    if (old != nullptr) Release(old);
    return *this;
  }
  ~Status() {
    if (failure_ != nullptr) Release(failure_);
  }

  bool ok() const { return failure_ == nullptr; }
  ErrorCode code() const { return ok() ? ErrorCode::kOk : failure_->code; }
  std::string_view message() const { return ok() ? std::string_view() : failure_->message; }

  // Returns text such as "peer_gone: default/default/b closed its endpoint", or "ok".
  std::string ToString() const {
    return ok() ? "ok" : std::string(ErrorCodeName(code())) + ": " + failure_->message;
  }

  void OrThrow() const {
    if (!ok()) throw Error(code(), ToString());
  }
  void IgnoreError() const {}

 private:
  struct Failure {
    std::atomic<uint32_t> references;
    ErrorCode code;
    std::string message;
  };

  [[gnu::noinline]] static void Release(Failure* failure) {
    if (failure->references.fetch_sub(1, std::memory_order_acq_rel) == 1) delete failure;
  }

  Failure* failure_ = nullptr;
};

// A value, or the Status that says why there is none.
template <typename T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::move(value)) {}          // NOLINT(google-explicit-constructor)
  Result(Status status) : status_(std::move(status)) {}  // NOLINT(google-explicit-constructor)

  bool ok() const { return value_.has_value(); }
  const Status& status() const { return status_; }

  // These need ok().
  T& operator*() & { return *value_; }
  const T& operator*() const& { return *value_; }
  T&& operator*() && { return *std::move(value_); }
  T* operator->() { return &*value_; }
  const T* operator->() const { return &*value_; }

  T OrThrow() && {
    status_.OrThrow();
    return *std::move(value_);
  }

 private:
  Status status_;
  std::optional<T> value_;
};

}  // namespace weft
