// How failures reach libfabric's callers: as error numbers, log lines and error data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "weft/event.h"
#include "weft/status.h"

namespace weft::fi {

inline constexpr size_t kMaxErrorData = kMaxConnectionData;

// Returns the positive FI_E* number.
int ErrorNumber(ErrorCode code);

// These log a warning and return the negative number.
[[gnu::cold]] int Refuse(int number, std::string_view why) noexcept;
[[gnu::cold]] int Refuse(const Status& status) noexcept;
[[gnu::cold]] int RefuseFlags(uint64_t flags);

void LogInfo(std::string_view text) noexcept;

// Returns `result`, or throws what errno says if it is negative.
int CheckSystemCall(int result, const char* name);

// Returns the message with its terminator, as error data.
std::string ErrorText(const Status& status);

// Fills in the err_data of an error entry: in the caller's buffer if it gave one, else in `kept`.
// Programs written for versions before 1.5 have no `size`.
void GiveErrorData(uint32_t api_version, std::string data, bool is_text, std::string& kept,
                   void*& pointer, size_t& size);

// Serves fi_cq_strerror and fi_eq_strerror. The provider's error number is a weft::ErrorCode.
const char* DescribeError(int provider_error, const void* data, char* buffer, size_t size);

}  // namespace weft::fi
