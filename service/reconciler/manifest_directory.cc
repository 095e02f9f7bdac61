#include "service/reconciler/manifest_directory.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "dataplane/base/unique_fd.h"
#include "service/text/quote.h"
#include "service/text/small_file.h"

namespace weft::reconciler {
namespace {

namespace fs = std::filesystem;

// The kubelet writes each version of a volume to a new directory, and then points this link at it.
constexpr const char* kVersionLink = "..data";
// This limits all files together.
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

// Errors call the file `shown`. Its size is subtracted from `bytes_left`.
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
  std::error_code ignored;  // Reading the file later reports the cause.
  if (fs::is_other(path, ignored)) {
    return absl::InvalidArgumentError(text::Quote(path) + " is not a regular file");
  }
  return text::ReadSecretFile(path);
}

}  // namespace

std::shared_ptr<const DirectoryContents> ManifestDirectory::Read(const Sources& known) {
  const absl::StatusOr<fs::path> version = FindVersion();
  absl::StatusOr<ManifestFiles> manifests =
      version.ok() ? ReadManifests(*version) : version.status();
  if (FindVersion() != version) return nullptr;
  if (manifests != manifests_) {
    manifests_ = std::move(manifests);
    parsed_ = ReadDeclarations(manifests_, known);
    reading_ = nullptr;
  }
  if (Secrets secrets = ReadSecrets(); reading_ == nullptr || secrets != secrets_) {
    secrets_ = std::move(secrets);
    reading_ = std::make_shared<const DirectoryContents>(Assemble());
  }
  return reading_;
}

DirectoryContents ManifestDirectory::Assemble() const {
  std::vector<ctl::Declaration> declarations;
  for (const ctl::Declaration& each : parsed_.resources) {
    ctl::Declaration& copy = declarations.emplace_back(each.Copy());
    if (!each.secret_file.empty())
      copy.fault.Update(ctl::SetSecret(copy, secrets_.at(each.secret_file)));
  }
  return {SplitByFabric(std::move(declarations)), parsed_.stray_faults, parsed_.incomplete};
}

absl::StatusOr<fs::path> ManifestDirectory::FindVersion() const {
  std::error_code error;
  const fs::path link = path_ / kVersionLink;
  const fs::path chosen = fs::is_symlink(link, error) ? link : path_;
  fs::path version = fs::canonical(chosen, error);
  if (error) return Unreadable(chosen, error.message());
  return version;
}

absl::StatusOr<ManifestFiles> ManifestDirectory::ReadManifests(const fs::path& version) const {
  ManifestFiles files;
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
  // The smallest go first, so that the file which passes the limit is the one that is refused.
  std::multimap<uintmax_t, fs::path> by_size;
  for (const auto& [path, content] : files) {
    by_size.emplace(fs::file_size(version / fs::path(path).filename(), error), path);
  }
  size_t bytes_left = kMaxManifestBytes;
  for (const auto& [size, path] : by_size) {
    files[path] = ReadManifestFile(version / path.filename(), path, bytes_left);
  }
  return files;
}

ManifestDirectory::Secrets ManifestDirectory::ReadSecrets() const {
  Secrets secrets;
  for (const ctl::Declaration& each : parsed_.resources) {
    const std::string& path = each.secret_file;
    if (!path.empty() && !secrets.contains(path)) secrets.emplace(path, ReadSecret(path));
  }
  return secrets;
}

}  // namespace weft::reconciler
