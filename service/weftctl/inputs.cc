#include "service/weftctl/inputs.h"

#include "dataplane/base/check.h"
#include "service/text/small_file.h"

namespace weft::ctl {
namespace {

absl::StatusOr<std::vector<Declaration>> LoadManifest(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(const auto documents, text::LoadYamlFile(path));
  WEFT_ASSIGN_OR_RETURN(auto declarations, ReadManifest(documents, path));
  for (Declaration& each : declarations) {
    if (each.secret_file.empty()) continue;
    WEFT_RETURN_IF_ERROR(SetSecret(each, text::ReadSecretFile(each.secret_file)));
  }
  return declarations;
}

}  // namespace

absl::StatusOr<std::string> Inputs::Secret(const std::string& path) {
  const std::lock_guard lock(mutex_);
  const auto [secret, is_new] = secrets_.try_emplace(path);
  if (is_new) secret->second = text::ReadSecretFile(path);
  return secret->second;
}

absl::StatusOr<std::span<const Declaration>> Inputs::Manifest(const std::string& path) {
  const std::lock_guard lock(mutex_);
  const auto [manifest, is_new] = manifests_.try_emplace(path);
  if (is_new) manifest->second = LoadManifest(path);
  if (!manifest->second.ok()) return manifest->second.status();
  return std::span<const Declaration>(*manifest->second);
}

}  // namespace weft::ctl
