#include "service/weftd/command_line.h"

#include <CLI/CLI.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "service/text/quote.h"

namespace weft::weftd {
namespace {

constexpr size_t kHelpIndent = 32;
constexpr size_t kHelpColumns = 100;

constexpr const char* kFooter =
    R"(A relative path in the config file starts from the file's directory. Quote an IPv6 address there, as
in "[::]:7470". --dev=false turns off a switch that the file turns on. --check also reads the
certificates, the access file and the manifests, but only a running gateway judges quotas and memory.

Exit status: 0 after SIGTERM or SIGINT; 2 for bad settings; 1 if it could not start, as with a port
or directory in use, a full disk or too low a limit on threads. No new file is then left behind.

Examples:
  # A gateway to develop against. Programs attach with WEFT_SOCKET=/tmp/a/weft.sock.
  weftd --dev --state-dir /tmp/a

  # A second one beside it.
  weftd --dev --state-dir /tmp/b --listen 127.0.0.1:7471 --metrics-listen 127.0.0.1:9471

  # A node with TLS. `weftctl trial-certs` makes such files.
  weftd --tls-cert tls.crt --tls-key tls.key --tls-ca ca.crt --access-file access.yaml \
        --listen 0.0.0.0:7470 --advertise 10.0.0.5 --allow-peer 10.0.0.0/16

  # A node on a trusted network.
  weftd --insecure --listen 0.0.0.0:7470 --advertise 10.0.0.5 --region-budget 64GiB

  # The kubelet device plugin, which has flags of its own.
  weftd device-plugin --help

  # What a config file amounts to. Its keys are the flags' names, as in "mtu: 9000".
  weftd --config /etc/weft/weftd.yaml --check)";

std::string Wrap(const std::string& help) {
  std::string wrapped;
  size_t line_start = 0;
  for (const absl::string_view word : absl::StrSplit(help, ' ')) {
    if (kHelpIndent + wrapped.size() - line_start + word.size() >= kHelpColumns) {
      wrapped += '\n';
      line_start = wrapped.size();
    } else if (!wrapped.empty()) {
      wrapped += ' ';
    }
    absl::StrAppend(&wrapped, word);
  }
  return wrapped;
}

void AddSetting(CLI::App& app, const SettingSpec& spec) {
  const std::string flag = absl::StrCat("--", spec.name);
  std::string help = spec.help;
  if (spec.default_text != nullptr) absl::StrAppend(&help, " (default: ", spec.default_text, ")");
  const std::string wrapped = Wrap(help);
  if (spec.kind == SettingSpec::Kind::kSwitch) {
    app.add_flag(flag, wrapped);
  } else {
    app.add_option(flag, wrapped)
        ->type_name(spec.placeholder)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }
}

absl::Status UnknownArgument(const std::string& argument) {
  std::vector<std::string> known = {"--config", "--check", "--help", "--version"};
  for (const SettingSpec& spec : SettingSpecs()) known.push_back(absl::StrCat("--", spec.name));
  const std::string name = argument.substr(0, argument.find('='));
  return absl::InvalidArgumentError(
      absl::StrCat("unknown argument ", text::Quote(name), ": ", text::Suggest(name, known)));
}

}  // namespace

absl::StatusOr<CommandLine> ParseCommandLine(int argc, const char* const* argv) {
  CLI::App app("Weft's fabric gateway. One runs on each node.", "weftd");
  app.get_formatter()->column_width(kHelpIndent);
  app.footer(kFooter)->allow_extras();
  app.set_version_flag("--version", "weftd " WEFT_VERSION, "Print the version and exit");
  CommandLine line;
  const CLI::Option* config =
      app.add_option("--config", "A YAML file of settings. Flags win over it")->type_name("FILE");
  app.add_flag("--check", line.check, "Check the settings, print them and exit");
  for (const SettingSpec& spec : SettingSpecs()) AddSetting(app, spec);

  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    return CommandLine{.answer = app.help()};
  } catch (const CLI::CallForVersion&) {
    return CommandLine{.answer = app.version() + "\n"};
  } catch (const CLI::ParseError& error) {
    return absl::InvalidArgumentError(text::Printable(error.what()) + ". See weftd --help");
  }
  if (const auto extras = app.remaining(); !extras.empty()) return UnknownArgument(extras.front());

  if (config->count() > 0) line.config_file = config->results().back();
  for (const SettingSpec& spec : SettingSpecs()) {
    const std::string flag = absl::StrCat("--", spec.name);
    for (const std::string& value : app.get_option(flag)->results()) {
      // This is what becomes of `--state-dir $UNSET --dev`.
      if (value.starts_with("--")) {
        return absl::InvalidArgumentError(
            absl::StrCat(flag, " needs a value, but is followed by ", text::Quote(value)));
      }
      line.flags[spec.name].push_back({.text = value, .origin = flag});
    }
  }
  return line;
}

}  // namespace weft::weftd
