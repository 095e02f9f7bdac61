#include "service/weftctl/trial_certs.h"

#include <sys/stat.h>

#include <filesystem>
#include <set>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "service/manifest/kinds.h"
#include "service/manifest/new_file.h"
#include "service/manifest/tree.h"
#include "service/security/access_list.h"
#include "service/security/trial_authority.h"
#include "service/text/emit.h"
#include "service/text/quote.h"
#include "service/weftctl/console.h"
#include "service/weftctl/contexts.h"

namespace weft::ctl {
namespace {

namespace fs = std::filesystem;
using Files = std::map<std::string, std::string>;

constexpr uint32_t kMaxDays = 3650;

constexpr const char* kGatewayConfig = R"(tls-cert: tls.crt
tls-key: tls.key
tls-ca: ca.crt
access-file: access.yaml
)";

// Gathers the users' files, their entries in the access file, and their contexts.
class Users {
 public:
  Users(const std::string& gateway, Files& files)
      : shared_{.gateway = gateway, .ca = "ca.crt", .server_name = security::kDefaultPeerName},
        files_(files) {}

  void AddAdministrator(const security::Issued& issued) {
    files_["admin.crt"] = issued.certificate;
    files_["admin.key"] = issued.key;
    entries_.push_back(MapOf({StringEntry("name", "admin"), StringEntry("role", "admin"),
                              StringEntry("common-name", "admin")}));
    Context& context = contexts_.contexts["admin"] = shared_;
    context.cert = "admin.crt";
    context.key = "admin.key";
    contexts_.current = "admin";
  }

  absl::Status AddWithToken(const std::string& name, const char* role, const std::string& fabric) {
    WEFT_ASSIGN_OR_RETURN(const std::string token, security::NewToken());
    files_[name + ".token"] = token + "\n";
    Tree& entry =
        entries_.emplace_back(MapOf({StringEntry("name", name), StringEntry("role", role)}));
    if (!fabric.empty()) entry.children.push_back(StringEntry("fabric", fabric));
    entry.children.push_back(StringEntry("token-sha256", security::TokenDigest(token)));
    (contexts_.contexts[name] = shared_).token_file = name + ".token";
    return absl::OkStatus();
  }

  void Finish() {
    Tree list = ListOf(entries_);
    list.key = "users";
    files_["gateway/access.yaml"] = text::EmitYaml(MapOf({LiteralEntry("version", "1"), list}));
    files_["contexts.yaml"] = FormatContextFile(contexts_);
  }

 private:
  const Context shared_;
  Files& files_;
  std::vector<Tree> entries_;
  ContextFile contexts_;
};

absl::StatusOr<Files> MakeFiles(const TrialOptions& options, const std::string& gateway) {
  if (options.days == 0 || options.days > kMaxDays) {
    return absl::InvalidArgumentError(absl::StrCat("--days: give 1 to ", kMaxDays));
  }
  if (const auto address = text::ParseHostPort(gateway); !gateway.empty() && !address.ok()) {
    return Annotate("--gateway: ", address.status());
  }
  security::TrialRequest request{{security::kDefaultPeerName, "localhost", "127.0.0.1", "::1"},
                                 {"admin"},
                                 std::chrono::days(options.days)};
  for (const std::string& host : options.hosts) {
    if (!text::ParseHostPort(text::HostPort{host, 1}.ToString()).ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("--host: ", text::Quote(host), " is not a host name or an IP address"));
    }
    request.gateway_names.push_back(host);
  }
  WEFT_ASSIGN_OR_RETURN(const auto issued, security::IssueTrialCertificates(request));
  Files files = {{"ca.crt", issued.authority.certificate},
                 {"ca.key", issued.authority.key},
                 {"gateway/ca.crt", issued.authority.certificate},
                 {"gateway/tls.crt", issued.gateway.certificate},
                 {"gateway/tls.key", issued.gateway.key},
                 {"gateway/weftd.yaml", kGatewayConfig}};
  Users users(gateway, files);
  users.AddAdministrator(issued.users[0]);
  WEFT_RETURN_IF_ERROR(users.AddWithToken("viewer", "viewer", ""));
  std::set<std::string> fabrics;
  for (const std::string& given : options.fabrics) {
    WEFT_ASSIGN_OR_RETURN(const ResourceName name, ParseName(FabricKind(), given));
    if (!fabrics.insert(name.Short()).second) continue;
    WEFT_RETURN_IF_ERROR(users.AddWithToken("owner-" + name.Short(), "owner", name.Short()));
  }
  users.Finish();
  return files;
}

absl::Status MakeDirectory(const fs::path& path) {
  if (mkdir(path.c_str(), 0700) == 0) return absl::OkStatus();
  const int error = errno;
  if (error != EEXIST)
    return absl::ErrnoToStatus(error, "cannot make " + text::Quote(path.string()));
  return absl::AlreadyExistsError(text::Quote(path.string()) +
                                  " exists: name a new directory, so that no key is overwritten");
}

}  // namespace

absl::Status MakeTrialCertificates(const TrialOptions& options, const std::string& gateway) {
  WEFT_ASSIGN_OR_RETURN(const Files files, MakeFiles(options, gateway));
  const fs::path directory = options.directory;
  WEFT_RETURN_IF_ERROR(MakeDirectory(directory));
  absl::Status status = MakeDirectory(directory / "gateway");
  for (const auto& [name, content] : files) {
    if (status.ok()) status = WriteNewFile(directory / name, content);
  }
  if (!status.ok()) {
    std::error_code ignored;
    fs::remove_all(directory, ignored);
    return status;
  }
  const auto shown = [&](const char* name) { return text::Printable((directory / name).string()); };
  return Print(absl::StrCat(
      "Made a CA and certificates that last ", options.days, " days.\n", "Each node needs only ",
      shown("gateway"), ":\n  weftd --config ", shown("gateway/weftd.yaml"),
      " --listen IP:7470 --allow-peer NETWORK\n",
      "To be the administrator:\n  export WEFT_CONFIG=", shown("contexts.yaml"), "\n"));
}

}  // namespace weft::ctl
