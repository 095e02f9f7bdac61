#include "api/libfabric/errors.h"

#include <rdma/fi_errno.h>
#include <rdma/providers/fi_log.h>

#include <algorithm>
#include <cstdio>
#include <system_error>

#include "api/libfabric/provider.h"
#include "weft/host_process.h"

namespace weft::fi {

int ErrorNumber(ErrorCode code) {
  switch (code) {
    case ErrorCode::kOk:
      return FI_SUCCESS;
    case ErrorCode::kTryAgain:
      return FI_EAGAIN;
    case ErrorCode::kTimedOut:
      return FI_ETIMEDOUT;
    case ErrorCode::kInvalidArgument:
      return FI_EINVAL;
    case ErrorCode::kNotFound:
      return FI_ENOENT;
    case ErrorCode::kAlreadyExists:
      return FI_EADDRINUSE;
    case ErrorCode::kPermissionDenied:
    case ErrorCode::kOutOfRange:
      return FI_EACCES;
    case ErrorCode::kResourceExhausted:
      return FI_ENOSPC;
    case ErrorCode::kBusy:
      return FI_EBUSY;
    case ErrorCode::kTruncated:
      return FI_ETRUNC;
    case ErrorCode::kInvalidKey:
      return FI_EKEYREJECTED;
    case ErrorCode::kCancelled:
      return FI_ECANCELED;
    case ErrorCode::kPeerGone:
      return FI_ECONNRESET;
    case ErrorCode::kPeerUnreachable:
      return FI_EHOSTUNREACH;
    case ErrorCode::kGatewayUnavailable:
      return FI_ENETDOWN;
    case ErrorCode::kProtocolError:
      return FI_EREMOTEIO;
    case ErrorCode::kDataLoss:
    case ErrorCode::kOutcomeUnknown:
      return FI_EIO;
    case ErrorCode::kClosed:
      return FI_EOPBADSTATE;
    case ErrorCode::kRejected:
      return FI_ECONNREFUSED;
    case ErrorCode::kNotSupported:
      return FI_EOPNOTSUPP;
    case ErrorCode::kInternal:
      break;
  }
  return FI_EOTHER;
}

int Refuse(int number, std::string_view why) noexcept {
  const internal::CancellationHeld held;
  FI_WARN(Provider(), FI_LOG_CORE, "%.*s\n", static_cast<int>(why.size()), why.data());
  return -number;
}

int Refuse(const Status& status) noexcept {
  return Refuse(ErrorNumber(status.code()), status.message());
}

int RefuseFlags(uint64_t flags) {
  char text[64];
  std::snprintf(text, sizeof text, "this call does not take the flags %#lx", flags);
  return Refuse(FI_EBADFLAGS, text);
}

void LogInfo(std::string_view text) noexcept {
  const internal::CancellationHeld held;
  FI_INFO(Provider(), FI_LOG_CORE, "%.*s\n", static_cast<int>(text.size()), text.data());
}

int CheckSystemCall(int result, const char* name) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), name);
  return result;
}

std::string ErrorText(const Status& status) {
  return std::string(status.message().substr(0, kMaxErrorData - 1)) + '\0';
}

void GiveErrorData(uint32_t api_version, std::string data, bool is_text, std::string& kept,
                   void*& pointer, size_t& size) {
  const bool has_size = api_version >= FI_VERSION(1, 5);
  if (has_size && size > 0 && pointer != nullptr) {
    size = data.copy(static_cast<char*>(pointer), size);
    if (is_text && size > 0) static_cast<char*>(pointer)[size - 1] = '\0';
    return;
  }
  kept = std::move(data);
  pointer = kept.empty() ? nullptr : kept.data();
  if (has_size) size = kept.size();
}

const char* DescribeError(int provider_error, const void* data, char* buffer, size_t size) {
  const auto code = static_cast<ErrorCode>(std::clamp(provider_error, 0, int{UINT8_MAX}));
  // With kOk the data is an address, and with a rejection it is the other end's private data.
  const bool is_text = data != nullptr && code != ErrorCode::kOk && code != ErrorCode::kRejected;
  const char* text = is_text ? static_cast<const char*>(data) : "";
  if (*text == '\0') text = ErrorCodeName(code).begin();
  if (buffer == nullptr || size == 0) return text;
  std::snprintf(buffer, size, "%s", text);
  return buffer;
}

}  // namespace weft::fi
