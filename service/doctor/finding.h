#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace weft::doctor {

// The values are ordered from best to worst.
enum class CheckOutcome : uint8_t { kSkipped, kOk, kWarning, kFailed };

// The outcome of one check on one subject: see v1::Check.
struct Finding {
  std::string check;
  std::string subject;
  CheckOutcome verdict = CheckOutcome::kOk;
  std::string detail;
  std::string fix;
};

using Findings = std::vector<Finding>;

// Makes a finding of one of the dataplane's messages, which read "CAUSE; FIX". `other_fix` stands
// in if the message has no fix.
inline Finding FromProblem(std::string check, std::string subject, CheckOutcome verdict,
                           const std::string& problem, const std::string& other_fix) {
  const size_t split = problem.find("; ");
  return {std::move(check), std::move(subject), verdict, problem.substr(0, split),
          split == std::string::npos ? other_fix : problem.substr(split + 2)};
}

}  // namespace weft::doctor
