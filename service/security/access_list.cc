#include "service/security/access_list.h"

#include <openssl/sha.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "service/text/entry_file.h"
#include "service/text/id.h"
#include "service/text/quote.h"
#include "service/text/small_file.h"

namespace weft::security {
namespace {

using text::ErrorAt;
using text::TextOf;
using text::YamlNode;

constexpr size_t kMinTokenBytes = 16;
constexpr std::string_view kFabrics = "fabrics/";

// Returns the F of "fabrics/F" or "fabrics/F/...", or nothing.
std::string_view FabricOf(std::string_view name) {
  if (!name.starts_with(kFabrics)) return {};
  name.remove_prefix(kFabrics.size());
  return name.substr(0, name.find('/'));
}

absl::StatusOr<User> ReadUser(const YamlNode& entry, const std::string& path) {
  User user{.name = TextOf(entry, "name"), .fabric = TextOf(entry, "fabric")};
  const auto refuse = [&](const std::string& why) {
    return ErrorAt(path, entry.line, absl::StrCat("user ", text::Quote(user.name), ": ", why));
  };
  constexpr Role kRoles[] = {Role::kViewer, Role::kOwner, Role::kAdmin};
  const Role* role =
      std::ranges::find(kRoles, absl::AsciiStrToLower(TextOf(entry, "role")), RoleName);
  if (role == std::end(kRoles)) return refuse("set role to admin, owner or viewer");
  user.role = *role;
  if (user.role == Role::kOwner && user.fabric.empty()) return refuse("an owner needs a fabric");
  if (user.role == Role::kAdmin && !user.fabric.empty()) {
    return refuse("an admin has every fabric: remove the fabric, or use the role owner");
  }
  if (!user.fabric.empty() && !text::IsId(user.fabric, /*max_length=*/SIZE_MAX)) {
    return refuse(text::Quote(user.fabric) + " is not one fabric's short name, such as ml");
  }
  const auto proofs = std::ranges::count_if(entry.children, [](const YamlNode& field) {
    return field.key == "common-name" || field.key.starts_with("token-");
  });
  if (proofs != 1) return refuse("give one of common-name, token-file and token-sha256");
  return user;
}

absl::StatusOr<std::string> ReadDigest(const YamlNode& entry, const std::string& path) {
  if (const YamlNode* file = entry.Find("token-file")) {
    const absl::StatusOr<std::string> token =
        ReadBearerToken(std::filesystem::path(path).parent_path() / file->text);
    if (!token.ok()) return ErrorAt(path, file->line, absl::StrCat(token.status().message()));
    return TokenDigest(*token);
  }
  const YamlNode* field = entry.Find("token-sha256");
  if (field == nullptr) return ErrorAt(path, entry.line, "give token-file or token-sha256");
  std::string digest = absl::AsciiStrToLower(field->text);
  // The digest of an empty token is refused, because that is what an unset shell variable gives.
  if (digest.size() == size_t{2} * SHA256_DIGEST_LENGTH &&
      std::ranges::all_of(digest, absl::ascii_isxdigit) && digest != TokenDigest("")) {
    return digest;
  }
  // The value is not quoted, as it may be the token itself.
  return ErrorAt(path, field->line,
                 "token-sha256 takes the 64 hexadecimal digits of a token's SHA-256");
}

// Returns the entry's common name, or else its token's digest.
absl::StatusOr<std::string> ReadCredential(const YamlNode& entry, const std::string& path) {
  const std::string common_name = TextOf(entry, "common-name");
  return common_name.empty() ? ReadDigest(entry, path) : common_name;
}

// An entry that cannot be read leaves its user as it was.
bool StillLists(const YamlNode& entry, const std::string& path, const std::string& credential,
                const User& user) {
  if (TextOf(entry, "name") != user.name) return false;
  const absl::StatusOr<User> listed = ReadUser(entry, path);
  return listed.value_or(user) == user &&
         ReadCredential(entry, path).value_or(credential) == credential;
}

const User* Find(const std::map<std::string, User>& users, const std::string& key) {
  const auto found = users.find(key);
  return found == users.end() ? nullptr : &found->second;
}

}  // namespace

const char* RoleName(Role role) {
  constexpr const char* kNames[] = {"viewer", "owner", "admin"};
  return kNames[static_cast<size_t>(role)];
}

bool User::May(Right right, std::string_view resource) const {
  if (role == Role::kAdmin) return true;
  const std::string_view named = FabricOf(resource);
  if (right == Right::kView) {
    return fabric.empty() || resource.empty() || named == "-" || named == fabric;
  }
  return right == Right::kUse && role == Role::kOwner && named == fabric;
}

std::string User::Narrow(const std::string& pattern) const {
  if (fabric.empty() || FabricOf(pattern) != "-") return pattern;
  return std::string(pattern).replace(kFabrics.size(), 1, fabric);
}

absl::StatusOr<AccessList> AccessList::Load(const std::string& path) {
  const text::EntryFileFormat format{
      "users", {"name", "role", "fabric", "common-name", "token-file", "token-sha256"}};
  WEFT_ASSIGN_OR_RETURN(const text::EntryFile file, text::LoadEntryFile(path, format));
  if (file.root.Find("users") == nullptr) {
    return ErrorAt(path, 1, "the key users is missing: for none, write \"users: []\"");
  }
  AccessList list;
  for (const YamlNode& entry : file.entries) {
    WEFT_ASSIGN_OR_RETURN(const User user, ReadUser(entry, path));
    WEFT_ASSIGN_OR_RETURN(const std::string key, ReadCredential(entry, path));
    auto& users =
        entry.Find("common-name") != nullptr ? list.by_common_name_ : list.by_token_digest_;
    if (const auto [first, is_new] = users.emplace(key, user); !is_new) {
      return ErrorAt(path, entry.line,
                     absl::StrCat("user ", text::Quote(user.name), " has the credential of ",
                                  text::Quote(first->second.name), ": give each its own"));
    }
  }
  return list;
}

AccessList AccessList::WithoutRevoked(const std::string& path) const {
  const absl::StatusOr<std::vector<YamlNode>> documents = text::LoadYamlFile(path);
  if (!documents.ok() || documents->size() != 1) return *this;
  const YamlNode* entries = documents->front().Find("users");
  if (entries == nullptr || entries->type != YamlNode::Type::kList) return *this;
  const auto revoked = [&](const auto& known) {
    return std::ranges::none_of(entries->children, [&](const YamlNode& entry) {
      return StillLists(entry, path, known.first, known.second);
    });
  };
  AccessList rest = *this;
  std::erase_if(rest.by_common_name_, revoked);
  std::erase_if(rest.by_token_digest_, revoked);
  return rest;
}

const User* AccessList::FindByCertificate(const std::string& common_name) const {
  return Find(by_common_name_, common_name);
}

// Digests are compared, so the time that this takes says nothing of the tokens.
const User* AccessList::FindByToken(std::string_view token) const {
  return token.size() < kMinTokenBytes ? nullptr : Find(by_token_digest_, TokenDigest(token));
}

std::string TokenDigest(std::string_view token) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const uint8_t*>(token.data()), token.size(),
         reinterpret_cast<uint8_t*>(digest.data()));
  return absl::BytesToHexString(digest);
}

absl::StatusOr<std::string> ReadBearerToken(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(std::string token, text::ReadSecretFile(path));
  if (token.size() >= kMinTokenBytes && std::ranges::all_of(token, absl::ascii_isgraph)) {
    return token;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      text::Printable(path), " must hold one token of at least ", kMinTokenBytes,
      " ASCII characters and no spaces, such as the output of `openssl rand -hex 32`"));
}

}  // namespace weft::security
