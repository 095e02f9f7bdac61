#include "service/reconciler/manifest_directory.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "dataplane/base/unique_fd.h"
#include "service/text/quote.h"
#include "service/text/small_file.h"

namespace weft::reconciler {
namespace {

namespace fs = std::filesystem;

// The kubelet writes each version of a volume to a new directory, and then points this link at it.
constexpr const char* kVersionLink = "..data";
// For all files together.
constexpr size_t kMaxManifestBytes = 4 << 20;

absl::Status Unreadable(const fs::path& path, const std::string& cause) {
  return absl::InvalidArgumentError(
      absl::StrCat("cannot read ", text::Printable(path.string()), ": ", cause));
}

// Editors and the kubelet keep their own files under names that start with a dot.
bool IsManifestName(const fs::path& name) {
  const std::string extension = absl::AsciiStrToLower(name.extension().string());
  return !name.string().starts_with('.') &&
         (extension == ".yaml" || extension == ".yml" || extension == ".json");
}

// Errors call the file `shown`. What it holds is taken from `bytes_left`.
absl::StatusOr<std::string> ReadManifestFile(const fs::path& path, const fs::path& shown,
                                             size_t& bytes_left) {
  const auto failure = [&] { return Unreadable(shown, std::generic_category().message(errno)); };
  // Opening a pipe would otherwise wait for a writer.
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat facts {};
  if (!file.valid() || fstat(file.get(), &facts) != 0) return failure();
  if (!S_ISREG(facts.st_mode)) return Unreadable(shown, "it is not a regular file");
  std::string content;
  std::array<char, 65536> buffer;
  while (const ssize_t count = read(file.get(), buffer.data(), buffer.size())) {
    if (count < 0) return failure();
    if (static_cast<size_t>(count) > bytes_left) {
      return Unreadable(shown, absl::StrCat("the manifests together exceed the limit of ",
                                            kMaxManifestBytes >> 20, "MiB"));
    }
    bytes_left -= count;
    content.append(buffer.data(), count);
  }
  return content;
}

absl::StatusOr<std::string> ReadSecret(const std::string& path) {
  std::error_code ignored;  // Reading it gives the cause.
  if (fs::is_other(path, ignored)) return Unreadable(path, "it is not a regular file");
  return text::ReadSecretFile(path);
}

absl::StatusOr<std::vector<ctl::Declaration>> Parse(
    const absl::StatusOr<std::map<std::string, std::string>>& files) {
  if (!files.ok()) return files.status();
  std::vector<ctl::Declaration> all;
  std::map<std::string, std::string> places;
  for (const auto& [path, content] : *files) {
    WEFT_ASSIGN_OR_RETURN(const auto documents, text::ParseYaml(content, path));
    if (documents.empty()) {
      return text::ErrorAt(path, 1, "the manifest is empty: to declare nothing, write []");
    }
    WEFT_ASSIGN_OR_RETURN(auto declarations, ctl::ReadManifest(documents, path));
    for (ctl::Declaration& each : declarations) {
      if (each.ephemeral) continue;
      const auto [first, is_new] = places.emplace(each.name.Described(), each.place);
      if (!is_new) {
        return absl::InvalidArgumentError(absl::StrCat(
            each.place, ": ", first->first, " is also declared at ", first->second, ": keep one"));
      }
      all.push_back(std::move(each));
    }
  }
  return all;
}

}  // namespace

bool ManifestDirectory::Reread() {
  const absl::StatusOr<fs::path> version = FindVersion();
  absl::StatusOr<Files> manifests = version.ok() ? ReadManifests(*version) : version.status();
  bool differs = manifests != manifests_;
  if (differs) {
    manifests_ = std::move(manifests);
    parsed_ = Parse(manifests_);
  }
  Secrets secrets = ReadSecrets();
  differs |= secrets != secrets_;
  secrets_ = std::move(secrets);
  if (FindVersion() == version) return differs;
  // The version was being removed while it was read, so the next reading must not confirm this one.
  manifests_ = absl::AbortedError("the manifests were replaced while they were read");
  parsed_ = manifests_.status();
  return true;
}

absl::StatusOr<Revision> ManifestDirectory::Declared() const {
  if (!parsed_.ok()) return parsed_.status();
  std::vector<ctl::Declaration> declarations;
  for (const ctl::Declaration& each : *parsed_) {
    ctl::Declaration& copy = declarations.emplace_back(
        ctl::Declaration{each.name, ctl::Clone(*each.resource), each.place});
    if (each.secret_file.empty()) continue;
    WEFT_RETURN_IF_ERROR(ctl::SetSecret(copy, secrets_.at(each.secret_file)));
  }
  return Revision(std::move(declarations));
}

absl::StatusOr<fs::path> ManifestDirectory::FindVersion() const {
  std::error_code error;
  const fs::path link = path_ / kVersionLink;
  const fs::path chosen = fs::is_symlink(link, error) ? link : path_;
  fs::path version = fs::canonical(chosen, error);
  if (error) return Unreadable(chosen, error.message());
  return version;
}

absl::StatusOr<ManifestDirectory::Files> ManifestDirectory::ReadManifests(
    const fs::path& version) const {
  Files files;
  std::error_code error;
  for (fs::directory_iterator entry(version, error), end; entry != end; entry.increment(error)) {
    const fs::path name = entry->path().filename();
    if (IsManifestName(name)) files.try_emplace(path_ / name);
  }
  if (error) return Unreadable(path_, error.message());
  if (files.empty()) {
    return absl::InvalidArgumentError(
        text::Printable(path_.string()) +
        " has no .yaml, .yml or .json file: to declare nothing, add one that holds []");
  }
  size_t bytes_left = kMaxManifestBytes;
  for (auto& [path, content] : files) {
    WEFT_ASSIGN_OR_RETURN(content,
                          ReadManifestFile(version / fs::path(path).filename(), path, bytes_left));
  }
  return files;
}

ManifestDirectory::Secrets ManifestDirectory::ReadSecrets() const {
  Secrets secrets;
  if (!parsed_.ok()) return secrets;
  for (const ctl::Declaration& each : *parsed_) {
    const std::string& path = each.secret_file;
    if (!path.empty() && !secrets.contains(path)) secrets.emplace(path, ReadSecret(path));
  }
  return secrets;
}

}  // namespace weft::reconciler
