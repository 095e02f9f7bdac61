// Who the gateway's users are, and what each may do.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace weft::security {

enum class Role : uint8_t { kViewer, kOwner, kAdmin };

// What a call needs.
enum class Right : uint8_t {
  kView,        // This shows resources' settings and state, but not regions' bytes.
  kUse,         // This changes what a fabric holds, reads its bytes and reaches its peers.
  kAdminister,  // This makes and deletes fabrics.
};

const char* RoleName(Role role);

struct User {
  std::string name;
  Role role = Role::kViewer;
  std::string fabric;  // The user sees only the fabric with this id, or all if it is empty.

  bool operator==(const User&) const = default;

  // Judges by the name alone, so a refusal never tells whether the resource exists. To view no
  // name or the pattern "fabrics/-..." is allowed: the caller narrows the answer.
  bool May(Right right, std::string_view resource) const;
  // Returns `pattern` with a wildcard for the fabric replaced by the user's own.
  std::string Narrow(const std::string& pattern) const;
};

class AccessList {
 public:
  static absl::StatusOr<AccessList> Load(const std::string& path);

  // Returns this list without the users that a faulty file, which Load refuses, has dropped or
  // changed. So one user's faulty entry delays nobody else's removal.
  AccessList WithoutRevoked(const std::string& path) const;

  // These return null for a stranger.
  const User* FindByCertificate(const std::string& common_name) const;
  const User* FindByToken(std::string_view token) const;

  size_t size() const { return by_common_name_.size() + by_token_digest_.size(); }
  bool operator==(const AccessList&) const = default;

 private:
  std::map<std::string, User> by_common_name_;
  std::map<std::string, User> by_token_digest_;
};

// Returns the SHA-256 in hexadecimal.
std::string TokenDigest(std::string_view token);
// Reads a bearer token, and checks that it is long enough and fit for a header.
absl::StatusOr<std::string> ReadBearerToken(const std::string& path);

}  // namespace weft::security
