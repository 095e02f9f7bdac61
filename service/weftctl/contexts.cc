#include "service/weftctl/contexts.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "service/manifest/new_file.h"
#include "service/security/access_list.h"
#include "service/text/entry_file.h"
#include "service/text/quote.h"
#include "service/weftctl/console.h"

namespace weft::ctl {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDefaultGateway = "127.0.0.1:7470";

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// The path is empty if the user has no home directory.
fs::path FilePath() {
  if (const std::string path = Environment("WEFT_CONFIG"); !path.empty()) return path;
  if (const fs::path base = Environment("XDG_CONFIG_HOME"); !base.empty()) {
    return base / "weft/contexts.yaml";
  }
  const fs::path home = Environment("HOME");
  return home.empty() ? home : home / ".config/weft/contexts.yaml";
}

// A user who was changed to by sudo or setpriv may be left with another's HOME.
bool HasNoFile(const fs::path& path) {
  return access(path.c_str(), F_OK) != 0 && (errno == ENOENT || Environment("WEFT_CONFIG").empty());
}

absl::StatusOr<ContextFile> Load(const fs::path& path) {
  ContextFile loaded;
  if (HasNoFile(path)) return loaded;
  text::EntryFileFormat format{"contexts", {"name"}, {"current"}};
  for (const ContextField& field : kContextFields) format.entry_keys.emplace_back(field.name);
  WEFT_ASSIGN_OR_RETURN(const text::EntryFile file, text::LoadEntryFile(path, format));
  loaded.current = text::TextOf(file.root, "current");
  for (const Tree& entry : file.entries) {
    Context& context = loaded.contexts[text::TextOf(entry, "name")];
    for (const ContextField& field : kContextFields) {
      context.*field.member = text::TextOf(entry, field.name);
    }
  }
  return loaded;
}

absl::Status Save(const fs::path& path, const ContextFile& file) {
  std::error_code error;
  // Links are followed, as a file that is kept with other dotfiles should stay there.
  const fs::path target = fs::weakly_canonical(fs::absolute(path, error), error);
  if (path.empty() || (fs::exists(target, error) && !fs::is_regular_file(target, error))) {
    return absl::InvalidArgumentError("contexts need a file: set WEFT_CONFIG to its path");
  }
  fs::create_directories(target.parent_path(), error);
  const std::string draft = absl::StrCat(target.string(), ".", absl::Hex(RandomId()));
  return ReplaceFile(target, draft, FormatContextFile(file));
}

absl::Status Unknown(const std::string& name, const ContextFile& file, const fs::path& path) {
  std::vector<std::string> known = {std::string(kNoContext)};
  for (const auto& [other, context] : file.contexts) known.push_back(other);
  return absl::InvalidArgumentError(absl::StrCat(
      path.string(), " has no context ", text::Quote(name), ": ", text::Suggest(name, known)));
}

// Returns the context with its relative paths starting from `directory`.
Context Anchored(Context context, const fs::path& directory) {
  for (const ContextField& field : kContextFields) {
    std::string& value = context.*field.member;
    std::error_code error;
    if (std::string_view(field.value_name) != "FILE" || value.empty() || value == "-") continue;
    value = fs::absolute(directory / value, error);
  }
  return context;
}

Context Overlay(Context context, const Context& overrides) {
  // A certificate replaces the token, which would otherwise say who the caller is.
  if (!overrides.cert.empty()) context.token_file.clear();
  if (!overrides.gateway.empty()) context.gateways.clear();
  if (!overrides.gateways.empty()) context.gateway.clear();
  for (const ContextField& field : kContextFields) {
    if (!(overrides.*field.member).empty()) context.*field.member = overrides.*field.member;
  }
  return context;
}

absl::Status SetAddresses(const Context& context, GatewayContact& contact) {
  if (context.gateways.empty()) {
    WEFT_ASSIGN_OR_RETURN(
        contact.address,
        text::ParseHostPort(context.gateway.empty() ? kDefaultGateway : context.gateway));
    return absl::OkStatus();
  }
  if (!context.gateway.empty()) {
    return absl::InvalidArgumentError("give either gateway or gateways, not both");
  }
  for (const absl::string_view item : absl::StrSplit(context.gateways, ',')) {
    WEFT_ASSIGN_OR_RETURN(contact.fleet.emplace_back(),
                          text::ParseHostPort(std::string(absl::StripAsciiWhitespace(item))));
  }
  contact.address = contact.fleet.front();
  return absl::OkStatus();
}

bool HasAddress(const Context& context) {
  return !context.gateway.empty() || !context.gateways.empty();
}

const char* AddressFlag(const Context& flags) {
  return flags.gateways.empty() ? "--gateway" : "--gateways";
}

absl::StatusOr<GatewayContact> RouteOf(const Context& context, const std::string& gateway_origin) {
  GatewayContact contact{.server_name = context.server_name};
  if (const absl::Status status = SetAddresses(context, contact); !status.ok()) {
    return Annotate(gateway_origin + ": ", status);
  }
  if (context.cert.empty() != context.key.empty()) {
    return absl::InvalidArgumentError("--cert and --key go together: give both");
  }
  if (context.ca.empty()) {
    if (context.cert.empty() && context.token_file.empty() && context.server_name.empty()) {
      return contact;
    }
    return absl::InvalidArgumentError(
        "--cert, --token-file and --server-name need TLS: add --ca (a domain's token is set with "
        "--attach-token-file)");
  }
  WEFT_ASSIGN_OR_RETURN(contact.tls,
                        security::ReadTlsFiles({context.cert, context.key, context.ca}));
  if (!context.token_file.empty()) {
    WEFT_ASSIGN_OR_RETURN(contact.token, security::ReadBearerToken(context.token_file));
  }
  return contact;
}

Tree TreeOf(const std::string& name, const Context& context) {
  Tree tree = MapOf({StringEntry("name", name)});
  for (const ContextField& field : kContextFields) {
    const std::string& value = context.*field.member;
    if (!value.empty()) tree.children.push_back(StringEntry(field.name, value));
  }
  return tree;
}

absl::Status PrintContexts(const ContextFile& file, Format format) {
  std::vector<Tree> rows;
  std::string names;
  for (const auto& [name, context] : file.contexts) {
    rows.push_back(TreeOf(name, context));
    rows.back().children.push_back(
        LiteralEntry("current", name == file.current ? "true" : "false"));
    names += text::Printable(name) + "\n";
  }
  if (format == Format::kName) return Print(names);
  if (format != Format::kTable) return Print(FormatDocument(ListOf(std::move(rows)), format));
  return Print(FormatTable({{"NAME", "name"},
                            {"CURRENT", "current"},
                            {"GATEWAY", "gateway"},
                            {"GATEWAYS", "gateways"},
                            {"CERTIFICATE", "cert"},
                            {"TOKEN FILE", "token-file"}},
                           rows));
}

bool IsContextName(const std::string& name) {
  return absl::ascii_isalnum(name[0]) && std::ranges::all_of(name, [](char c) {
           return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.' || c == '@';
         });
}

absl::Status SetContext(const std::string& name, const Context& flags, const fs::path& path,
                        ContextFile& file) {
  if (name == kNoContext || !IsContextName(name)) {
    return absl::InvalidArgumentError(
        text::Quote(name) +
        " cannot name a context: use letters, digits, '-', '_', '.' or '@', "
        "and not the word none");
  }
  if (file.contexts.empty()) file.current = name;
  Context& context = file.contexts[name];
  context = Overlay(context, Anchored(flags, ""));
  return RouteOf(Anchored(context, path.parent_path()), AddressFlag(flags)).status();
}

}  // namespace

std::string FormatContextFile(const ContextFile& file) {
  Tree root = MapOf({LiteralEntry("version", "1")});
  if (!file.current.empty()) root.children.push_back(StringEntry("current", file.current));
  Tree& list = root.children.emplace_back(ListOf({}));
  list.key = "contexts";
  for (const auto& [name, context] : file.contexts) list.children.push_back(TreeOf(name, context));
  return FormatDocument(root, Format::kYaml);
}

absl::StatusOr<GatewayContact> ResolveContact(const ContextChoice& choice) {
  std::string name = choice.name.empty() ? Environment("WEFT_CONTEXT") : choice.name;
  Context context;
  if (name != kNoContext) {
    const fs::path path = FilePath();
    WEFT_ASSIGN_OR_RETURN(const ContextFile file, Load(path));
    if (name.empty()) name = file.current;
    if (!name.empty()) {
      if (!file.contexts.contains(name)) return Unknown(name, file, path);
      context = Anchored(file.contexts.at(name), path.parent_path());
    }
  }
  std::string origin = "the gateway of context " + text::Quote(name);
  // A flag wins over the environment, also when it names the gateway through a context.
  if (const std::string gateway = Environment("WEFT_GATEWAY");
      !gateway.empty() && (choice.name.empty() || !HasAddress(context))) {
    context = Overlay(context, {.gateway = gateway});
    origin = "WEFT_GATEWAY";
  }
  if (HasAddress(choice.overrides)) origin = AddressFlag(choice.overrides);
  return RouteOf(Overlay(context, choice.overrides), origin);
}

absl::Status RunContextCommand(const std::string& action, const std::string& name,
                               const ContextChoice& choice, Format format) {
  const std::vector<std::string> actions = {"list", "use", "set", "delete"};
  if (std::ranges::count(actions, action) == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("unknown action ", text::Quote(action), ": ", text::Suggest(action, actions)));
  }
  if (name.empty() != (action == "list")) {
    return absl::InvalidArgumentError(
        absl::StrCat("context ", action, name.empty() ? " needs a NAME" : " takes no NAME"));
  }
  const fs::path path = FilePath();
  WEFT_ASSIGN_OR_RETURN(ContextFile file, Load(path));
  if (action == "list") {
    // The contexts are listed despite the error, since the user needs a name to put it right.
    WEFT_RETURN_IF_ERROR(PrintContexts(file, format));
    if (file.current.empty() || file.contexts.contains(file.current)) return absl::OkStatus();
    return Annotate("current: ", Unknown(file.current, file, path));
  }
  if (action == "set") {
    WEFT_RETURN_IF_ERROR(SetContext(name, choice.overrides, path, file));
  } else if (action == "use" && name == kNoContext) {
    file.current.clear();
  } else if (!file.contexts.contains(name)) {
    return Unknown(name, file, path);
  } else if (action == "use") {
    file.current = name;
  } else {
    file.contexts.erase(name);
    if (file.current == name) file.current.clear();
  }
  WEFT_RETURN_IF_ERROR(Save(path, file));
  const char* outcome = action == "use" ? " is current" : action == "set" ? " saved" : " deleted";
  return Print(absl::StrCat("context ", text::Printable(name), outcome, "\n"));
}

std::vector<std::string> ContextNames() {
  std::vector<std::string> names;
  const absl::StatusOr<ContextFile> file = Load(FilePath());
  if (!file.ok()) return names;
  for (const auto& [name, context] : file->contexts) {
    if (IsContextName(name)) names.push_back(name);  // The shell inserts them unquoted.
  }
  return names;
}

}  // namespace weft::ctl
