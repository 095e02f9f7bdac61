#include "service/weftctl/command_line.h"

#include <CLI/CLI.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "dataplane/base/check.h"
#include "service/text/quantity.h"
#include "service/text/quote.h"
#include "service/weftctl/commands.h"
#include "service/weftctl/completion.h"
#include "service/weftctl/console.h"
#include "service/weftctl/contexts.h"
#include "service/weftctl/exit_code.h"
#include "service/weftctl/fleet.h"
#include "service/weftctl/help.h"
#include "service/weftctl/inputs.h"
#include "service/weftctl/performance.h"
#include "service/weftctl/storage.h"
#include "service/weftctl/trial_certs.h"

namespace weft::ctl {
namespace {

constexpr std::chrono::seconds kDefaultTimeout{60};

absl::StatusOr<Format> ParseFormat(std::string_view word) {
  if (word == "table") return Format::kTable;
  if (word == "json") return Format::kJson;
  if (word == "yaml") return Format::kYaml;
  if (word == "name") return Format::kName;
  return absl::InvalidArgumentError(text::Quote(word) + " is not table, json, yaml or name");
}

// Takes "2" as well as "2s", as ping and top do elsewhere.
absl::StatusOr<std::chrono::nanoseconds> ParseSeconds(std::string_view word) {
  const bool is_bare = !word.empty() && word.find_first_not_of("0123456789.") == word.npos;
  return text::ParseDuration(std::string(word) + (is_bare ? "s" : ""));
}

absl::StatusOr<std::string> ParseText(std::string_view word) {
  if (text::IsUtf8(word)) return std::string(word);
  return absl::InvalidArgumentError(text::Quote(word) + " is not UTF-8");
}

// An unset shell variable must not lead to another gateway, or make the caller somebody else.
absl::StatusOr<std::string> ParseWord(std::string_view word) {
  if (word.empty()) return absl::InvalidArgumentError("it is empty");
  return ParseText(word);
}

// Adds a flag whose value `parse` turns into `target`.
template <typename Target, typename Parse>
void AddValue(CLI::App& app, const std::string& flags, const char* value_name, Target& target,
              Parse parse, const char* help) {
  const auto store = [&target, parse, flags](const std::string& word) {
    auto value = parse(word);
    if (!value.ok()) {
      throw CLI::ValidationError(flags.substr(flags.find("--")),
                                 absl::StrCat(value.status().message()));
    }
    target = *std::move(value);
  };
  app.add_option_function<std::string>(flags, store, help)->type_name(value_name);
}

CLI::Option* AddArgument(CLI::App& app, const char* name, std::string& target, const char* help) {
  return app.add_option(name, target, help)->type_name("")->required();
}

// An empty name is refused, since an unset shell variable must not pass for leaving it out.
void AddOptionalName(CLI::App& app, const char* name, std::string& target, const char* help) {
  AddArgument(app, name, target, help)->required(false)->check([](const std::string& word) {
    return word.empty() ? "it is empty" : "";
  });
}

class CommandParser {
 public:
  CommandParser() : app_("Provisions a Weft gateway, moves regions and shows traffic.", "weftctl") {
    app_.require_subcommand(0, 1)->fallthrough()->footer(kGeneralHelp);
    app_.get_formatter()->column_width(34);
    app_.get_formatter()->label("SUBCOMMAND", "COMMAND");
    app_.get_formatter()->label("Positionals", "Arguments");
    app_.set_version_flag("--version", "weftctl " WEFT_VERSION);

    // The last one wins, so that an alias's flags can be overridden.
    app_.option_defaults()->take_last();
    AddValue(app_, "--context", "NAME", choice_.name, ParseWord,
             "Default: $WEFT_CONTEXT, or the current one; or none");
    for (const ContextField& field : kContextFields) {
      AddValue(app_, absl::StrCat("--", field.name), field.value_name,
               choice_.overrides.*field.member, ParseWord, field.help);
    }
    AddValue(app_, "-o,--output", "FORMAT", options_.format, ParseFormat,
             "table (default), json, yaml or name");
    AddValue(app_, "--timeout", "DURATION", timeout_, ParseSeconds,
             "Longest wait for an answer (default 60s; 0: none)");
    app_.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::Throw);

    AddReadingCommands();
    AddChangingCommands();
    AddDataCommands();
    AddStorageCommands();
    AddTrafficCommands();
    AddPerformanceCommands();
    AddLocalCommands();
    for (const CommandHelp& help : kCommandHelp) {
      CLI::App& command = *app_.get_subcommand(std::string(help.command));
      command.footer(std::string(help.text) + "\n\n" + command.get_footer());
    }
  }

  absl::Status Run(std::vector<std::string> arguments) {
    if (arguments.empty()) arguments = {"--help"};
    if (arguments[0] == "__complete") return PrintCompletions(std::span(arguments).subspan(1));
    if (arguments[0] == "help") {
      arguments.erase(arguments.begin());
      arguments.emplace_back("--help");
    }
    try {
      app_.parse(std::vector(arguments.rbegin(), arguments.rend()));
    } catch (const CLI::CallForVersion& version) {
      return Print(absl::StrCat(version.what(), "\n"));
    } catch (const CLI::CallForHelp&) {
      return Print(app_.help());
    } catch (const CLI::ParseError& error) {
      return UsageError(error.what());
    }
    if (app_.get_subcommands().empty()) return UsageError("a command is required");

    const std::string& name = app_.get_subcommands()[0]->get_name();
    const Command command = commands_.at(name);
    if (command == nullptr) return RunLocally(name);
    WEFT_ASSIGN_OR_RETURN(const GatewayContact contact, ResolveContact(choice_));
    options_.inputs = &inputs_;
    if (!contact.fleet.empty()) return RunOnFleet(name, command, contact, timeout_, options_);
    options_.output = &output_.emplace(options_.format);
    GatewayClient gateway(contact, timeout_);
    return command(gateway, options_);
  }

 private:
  CLI::App& AddCommand(const std::string& name, const char* summary, Command command,
                       const std::vector<std::string>& examples) {
    commands_[name] = command;
    return *app_.add_subcommand(name, summary)
                ->group("Commands")
                ->footer(
                    "Also takes the options of `weftctl --help`, such as --context, --gateway and "
                    "--output.\n\nExamples:\n  weftctl " +
                    absl::StrJoin(examples, "\n  weftctl "));
  }

  CLI::Option* AddKindAndName(CLI::App& app, const char* kinds) {
    AddArgument(app, "KIND", options_.kind, kinds);
    // An unset shell variable must not turn `get KIND NAME` into a listing.
    return AddArgument(app, "NAME", options_.name, "F, F/D or F/D/ID")
        ->check([](const std::string& name) { return name.empty() ? "it is empty" : ""; });
  }

  void AddSelector(CLI::App& app) {
    AddValue(app, "-l,--selector", "SELECTOR", options_.selector, ParseText,
             "Labels to match, as in team=ml,tier!=test,owner,!retired");
  }

  void AddLabels(CLI::App& app) {
    app.add_option("-l,--label", options_.labels, "Set a label; may be repeated")
        ->type_name("KEY=VALUE")
        ->allow_extra_args(false);
  }

  void AddDryRun(CLI::App& app) {
    app.add_flag("--dry-run", options_.dry_run, "Check and report, but change nothing");
  }

  void AddEtag(CLI::App& app) {
    AddValue(app, "--etag", "ETAG", options_.etag, ParseText, "Fail if it has changed since");
  }

  void AddSettings(CLI::App& app, const ResourceKind& kind, bool with_immutable) {
    for (const Setting& setting : kind.settings) {
      if (setting.immutable && !with_immutable) continue;
      if (CLI::Option* shared = app.get_option_no_throw(setting.flag)) {
        shared->group(shared->get_group() + " and " + kind.plural);
        continue;
      }
      const auto store = [this, &setting](const std::string& value) {
        options_.settings[setting.flag] = value;
      };
      CLI::Option* option =
          setting.value_name.empty()
              ? app.add_flag_callback(
                    setting.flag, [store] { store("true"); }, setting.help)
              : app.add_option_function<std::string>(setting.flag, store, setting.help)
                    ->type_name(setting.value_name);
      option->group("For " + kind.plural);
    }
  }

  void AddReadingCommands() {
    constexpr const char* kKinds = "fabric, domain, endpoint, region, transfer or node";
    CLI::App& get = AddCommand("get", "Show one resource, or all of a kind", Get,
                               {"get region ml/train/weights -o yaml", "get node"});
    AddKindAndName(get, kKinds)->required(false);

    CLI::App& list =
        AddCommand("list", "List resources", List,
                   {"list regions ml/train", "list endpoints -l team=ml", "list peers"});
    AddArgument(list, "KINDS", options_.kind,
                "fabrics, domains, endpoints, regions, transfers, shares, devices, links, peers or "
                "set-aside");
    AddArgument(list, "PARENT", options_.name, "F or F/D (default: all)")->required(false);
    AddSelector(list);

    CLI::App& describe = AddCommand("describe", "Show every field of a resource, and what it holds",
                                    Describe, {"describe domain ml/train", "describe node"});
    AddKindAndName(describe, kKinds)->required(false);

    CLI::App& watch = AddCommand("watch", "List resources, then print each change", Watch,
                                 {"watch endpoints ml/train", "watch transfers -o json"});
    AddArgument(watch, "KINDS", options_.kind, "fabrics, domains, endpoints, regions or transfers");
    AddArgument(watch, "PARENT", options_.name, "A parent or one name (default: all)")
        ->required(false);
    AddSelector(watch);
  }

  void AddChangingCommands() {
    constexpr const char* kKinds = "fabric, domain, endpoint, region or transfer";
    CLI::App& create = AddCommand(
        "create", "Make a fabric, a domain, an endpoint or a region", Create,
        {"create fabric ml", "create domain ml/train --max-registered 8GiB",
         "create endpoint ml/train/rank0", "create region ml/train/weights --size 1GiB --retain"});
    CLI::App& update = AddCommand("update", "Change a resource's settings", Update,
                                  {"update region ml/train/weights --fabric-access read"});
    AddKindAndName(create, "fabric, domain, endpoint or region");
    AddKindAndName(update, kKinds);
    AddEtag(update);
    for (CLI::App* app : {&create, &update}) {
      AddLabels(*app);
      AddDryRun(*app);
      for (const ResourceKind* kind : AllKinds()) AddSettings(*app, *kind, app == &create);
    }

    CLI::App& label = AddCommand("label", "Set or remove labels", Update,
                                 {"label domain ml/train team=vision owner-"});
    AddKindAndName(label, kKinds);
    label.add_option("LABEL", options_.labels, "KEY=VALUE to set, or KEY- to remove")
        ->type_name("")
        ->required();

    CLI::App& remove = AddCommand("delete", "Delete a resource", Delete,
                                  {"delete region ml/train/weights", "delete fabric ml --force"});
    AddKindAndName(remove, kKinds);
    remove.add_flag("--force", options_.force, "Even if it is in use, and with all that it holds");
    remove.add_flag("--ignore-missing", options_.ignore_missing, "Succeed if it does not exist");
    AddEtag(remove);
    AddDryRun(remove);

    CLI::App& detach = AddCommand("detach", "Put programs out at once, and delete no data", Detach,
                                  {"detach domain ml/train", "detach fabric ml"});
    AddKindAndName(detach, "fabric or domain");

    CLI::App& apply = AddCommand("apply", "Make resources match a manifest", Apply,
                                 {"apply -f fabric.yaml --dry-run", "apply -f - <fabric.json"});
    AddArgument(apply, "-f,--file", options_.file, "YAML or JSON; - is standard input")
        ->type_name("FILE");
    apply.add_flag("--dry-run", options_.dry_run, "Show the difference, but change nothing");
  }

  void AddDataCommands() {
    CLI::App& put = AddCommand("put", "Make a retained region from a file", Put,
                               {"put model.bin ml/train/weights", "put - ml/train/data <data.tar"});
    AddArgument(put, "FILE", options_.file, "- is standard input");
    AddArgument(put, "REGION", options_.name, "F/D/R, which must not exist");
    AddLabels(put);
    AddSettings(put, RegionKind(), false);

    CLI::App& cat = AddCommand("cat", "Write a region's bytes to standard output", Cat,
                               {"cat ml/train/weights >model.bin"});
    AddArgument(cat, "REGION", options_.name, "F/D/R");
    AddValue(cat, "--offset", "SIZE", options_.offset, text::ParseSize, "Where to start");
    AddValue(cat, "--length", "SIZE", options_.length, text::ParseSize, "Default: to the end");
    cat.add_flag("--allow-incomplete", options_.allow_incomplete,
                 "Read it even if it is not ready");

    CLI::App& copy = AddCommand("copy", "Copy a region between gateways, with a checksum", Copy,
                                {"copy ml/train/weights node-2:7470/ml/train/weights",
                                 "copy node-2:7470/ml/train/result ml/train/result"});
    AddArgument(copy, "SOURCE", options_.name, "F/D/R or HOST:PORT/F/D/R");
    AddArgument(copy, "DESTINATION", options_.destination,
                "F/D/R or HOST:PORT/F/D/R; made if missing");
    copy.add_flag("--no-wait", options_.no_wait, "Print the transfer's name and leave it running");
    AddLabels(copy);
    AddSettings(copy, RegionKind(), false);
    copy.add_option("--destination-label", options_.destination_labels,
                    "Label the new region; it also gets its source's labels and access")
        ->type_name("KEY=VALUE")
        ->allow_extra_args(false);

    CLI::App& reset = AddCommand("reset", "Make a lost or incomplete region all zeros, and ready",
                                 Reset, {"reset region ml/train/scratch"});
    AddKindAndName(reset, "region");
    reset.add_flag("--force", options_.force, "Even if it is ready or being filled");

    CLI::App& cancel =
        AddCommand("cancel", "Stop a transfer", Cancel, {"cancel transfer ml/train/ID"});
    AddKindAndName(cancel, "transfer");
  }

  void AddStorageCommands() {
    CLI::App& backup = AddCommand("backup", "Save resources, secrets and retained bytes to a file",
                                  Backup, {"backup node-1.backup"});
    AddArgument(backup, "FILE", options_.file, "It appears only when it is whole");
    backup.add_flag("--force", options_.force, "Replace the file if it exists");

    CLI::App& restore =
        AddCommand("restore", "Make what is missing from a backup, and overwrite nothing", Restore,
                   {"restore node-1.backup --dry-run", "restore node-1.backup ml/train/weights"});
    AddArgument(restore, "FILE", options_.file, "What `weftctl backup` wrote");
    AddOptionalName(restore, "PART", options_.name, "F, F/D or a region's F/D/R (default: all)");

    constexpr const char* kFile = "From `weftctl list set-aside`: its id, or its region's F/D/R";
    CLI::App& recover =
        AddCommand("recover", "Make a region again of bytes that were set aside", Recover,
                   {"recover ml/train/weights", "recover 5be1c07d1d4403a9 ml/train/old"});
    AddArgument(recover, "ID", options_.name, kFile);
    AddOptionalName(recover, "REGION", options_.destination, "F/D/R (default: the name it had)");
    AddValue(recover, "--size", "SIZE", options_.length, text::ParseSize,
             "Of a region whose file has no note");

    CLI::App& purge = AddCommand("purge", "Delete bytes that were set aside, for good", Purge,
                                 {"purge 5be1c07d1d4403a9"});
    AddArgument(purge, "ID", options_.name, kFile);
    for (CLI::App* app : {&restore, &recover, &purge}) AddDryRun(*app);
  }

  void AddTrafficCommands() {
    CLI::App& ping = AddCommand("ping", "Time round trips to another gateway's dataplane", Ping,
                                {"ping node-2:7470", "ping node-2:7470 --fabric ml --count 10"});
    AddArgument(ping, "PEER", options_.destination, "The other gateway, as HOST:PORT");
    AddValue(ping, "--fabric", "F", options_.fabric, ParseText, "Held by both (default: default)");
    AddValue(ping, "-c,--count", "N", options_.count, text::ParseCount,
             "Default 3; 0: until Ctrl-C");
    AddValue(ping, "-i,--interval", "DURATION", options_.interval, ParseSeconds, "Default 200ms");

    CLI::App& doctor = AddCommand("doctor", "Check the node, and the way to another gateway",
                                  Doctor, {"doctor", "doctor node-2:7470 --fabric ml -o json"});
    AddArgument(doctor, "PEER", options_.destination, "A gateway to probe, as HOST:PORT")
        ->required(false)
        ->check([](const std::string& peer) { return peer.empty() ? "it is empty" : ""; });
    AddValue(doctor, "--fabric", "F", options_.fabric, ParseText,
             "Whose links to check (default: default)");

    CLI::App& top = AddCommand("top", "Show live rates per endpoint", Top,
                               {"top", "top ml/train --count 5 --interval 2s -o json"});
    AddArgument(top, "PARENT", options_.name, "F or F/D (default: all)")->required(false);
    AddValue(top, "-c,--count", "N", options_.count, text::ParseCount,
             "Reports to print (default: live on a terminal, else 1; 0: until Ctrl-C)");
    AddValue(top, "-i,--interval", "DURATION", options_.interval, ParseSeconds, "Default 1s");
  }

  void AddPerformanceCommands() {
    CLI::App& bench =
        AddCommand("bench", "Measure latency, message rate and bandwidth", Bench,
                   {"bench", "bench node-2:7470 --fabric ml --sizes 8,4KiB..1MiB -o json"});
    AddArgument(bench, "PEER", options_.destination, "HOST:PORT (default: within the node)")
        ->required(false)
        ->check([](const std::string& peer) { return peer.empty() ? "it is empty" : ""; });
    AddValue(bench, "--fabric", "F", options_.fabric, ParseText, "Held by both (default: default)");
    AddValue(bench, "--sizes", "LIST", options_.sizes, ParseSizes,
             "Default 8,4KiB,64KiB,1MiB; A..B doubles from A to B");
    AddValue(bench, "--duration", "DURATION", options_.duration, ParseSeconds,
             "Of each of a size's two measurements (default 1s)");
    bench.add_flag("--regions", options_.use_regions, "Keep the buffers in shared regions");

    CLI::App& profile = AddCommand("profile", "Show what a fabric's operations cost", Profile,
                                   {"profile ml", "update fabric ml --profile on"});
    AddArgument(profile, "FABRIC", options_.name, "F");
  }

  // Adds the commands that call no gateway.
  void AddLocalCommands() {
    CLI::App& context =
        AddCommand("context", "Keep named ways to reach gateways", nullptr,
                   {"context set prod --gateway node-1:7470 --ca ca.crt --token-file me.token",
                    "context use prod", "context list"});
    AddArgument(context, "ACTION", action_, "list, use, set or delete");
    AddArgument(context, "NAME", options_.name, "The context")->required(false);

    CLI::App& trial = AddCommand("trial-certs", "Make a CA, certificates and users for a trial",
                                 nullptr, {"trial-certs pki --owner ml"});
    AddArgument(trial, "DIRECTORY", trial_.directory, "It must not exist");
    trial.add_option("--owner", trial_.fabrics, "Make an owner of this fabric; may be repeated")
        ->type_name("F")
        ->allow_extra_args(false);
    trial.add_option("--host", trial_.hosts, "Another name for the gateways; may be repeated")
        ->type_name("HOST")
        ->allow_extra_args(false);
    AddValue(trial, "--days", "N", trial_.days, text::ParseCount,
             "How long they last (default 90)");

    CLI::App& completion = AddCommand("completion", "Print a shell's completion script", nullptr,
                                      {"completion bash >/etc/bash_completion.d/weftctl"});
    AddArgument(completion, "SHELL", shell_, "bash or zsh");
  }

  absl::Status RunLocally(const std::string& command) const {
    if (command == "context")
      return RunContextCommand(action_, options_.name, choice_, options_.format);
    if (command == "trial-certs") return MakeTrialCertificates(trial_, choice_.overrides.gateway);
    WEFT_ASSIGN_OR_RETURN(const std::string script, CompletionScript(shell_));
    return Print(script);
  }

  absl::Status UsageError(std::string message) const {
    std::string help = "weftctl";
    if (!app_.get_subcommands().empty()) {
      help += " " + app_.get_subcommands()[0]->get_name();
    } else if (const auto words = app_.remaining(); !words.empty() && !words[0].starts_with('-')) {
      std::vector<std::string> known;
      for (const auto& [name, command] : commands_) known.push_back(name);
      message = "unknown command " + text::Quote(words[0]) + ": " + text::Suggest(words[0], known);
    }
    return absl::InvalidArgumentError(absl::StrCat(message, " (see `", help, " --help`)"));
  }

  static CommandSyntax SyntaxOf(const CLI::App& app) {
    CommandSyntax syntax;
    for (const CLI::Option* option : app.get_options()) {
      const bool takes_value = option->get_items_expected_max() > 0;
      if (option->get_positional()) syntax.arguments.push_back(option->get_name(true));
      for (const std::string& name : option->get_snames()) syntax.flags["-" + name] = takes_value;
      for (const std::string& name : option->get_lnames()) syntax.flags["--" + name] = takes_value;
    }
    return syntax;
  }

  absl::Status PrintCompletions(std::span<const std::string> words) const {
    Syntax syntax = {{"", SyntaxOf(app_)}};
    for (const auto& [name, command] : commands_)
      syntax[name] = SyntaxOf(*app_.get_subcommand(name));
    std::string out;
    for (const std::string& word : Complete(syntax, words)) out += word + "\n";
    return Print(out);
  }

  CLI::App app_;
  std::map<std::string, Command> commands_;
  Options options_;
  Inputs inputs_;
  std::optional<StandardOutput> output_;
  ContextChoice choice_;
  TrialOptions trial_;
  std::string action_;
  std::chrono::nanoseconds timeout_ = kDefaultTimeout;
  std::string shell_;
};

}  // namespace

int RunCommandLine(const std::vector<std::string>& arguments) {
  const absl::Status status = CommandParser().Run(arguments);
  if (!status.ok()) Tell("weftctl: " + text::Printable(absl::StrCat(status.message())) + "\n");
  return ExitCode(status);
}

}  // namespace weft::ctl
