#include "service/weftctl/completion.h"

#include "service/text/quote.h"
#include "service/weftctl/commands.h"
#include "service/weftctl/contexts.h"
#include "service/weftctl/resource_client.h"
#include "service/weftctl/storage.h"

namespace weft::ctl {
namespace {

constexpr std::chrono::seconds kNamesTimeout{1};

// COMP_WORDS would split HOST:PORT at the colon, so the line is split afresh.
constexpr const char* kBashScript = R"(_weftctl() {
  local line=${COMP_LINE:0:COMP_POINT} words
  read -ra words <<<"$line"
  [[ $line == *[[:space:]] ]] && words+=("")
  mapfile -t COMPREPLY < <("${words[0]/#\~/$HOME}" __complete "${words[@]:1}" 2>/dev/null)
}
complete -o default -F _weftctl weftctl
)";

constexpr const char* kZshScript = R"zsh(#compdef weftctl
_weftctl() {
  local -a found
  found=(${(f)"$(${~words[1]} __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then compadd -a found; else _files; fi
}
if [[ $funcstack[1] == _weftctl ]]; then _weftctl; else compdef _weftctl weftctl; fi
)zsh";

using Words = std::vector<std::string>;

Words KindWords(const std::string& command) {
  if (command == "cancel") return {TransferKind().singular};
  if (command == "reset") return {RegionKind().singular};
  if (command == "detach") return {FabricKind().singular, DomainKind().singular};
  const bool reads = command == "get" || command == "list" || command == "describe";
  Words words = reads ? NodeWords() : Words();
  if (command == "list") words.emplace_back(kSetAsideWord);
  for (const ResourceKind* kind : command == "create" ? ProvisionedKinds() : AllKinds()) {
    words.push_back(command == "list" || command == "watch" ? kind->plural : kind->singular);
  }
  return words;
}

Words Names(const ResourceKind& kind, const ContextChoice& choice) {
  const absl::StatusOr<GatewayContact> contact = ResolveContact(choice);
  if (!contact.ok()) return {};
  GatewayClient gateway(*contact, kNamesTimeout);
  const auto resources = ListResources(gateway, {&kind, Words(kind.depth, "-")}, "");
  if (!resources.ok()) return {};
  Words names;
  for (const MessagePtr& resource : *resources) {
    // The shell inserts these unquoted, so only well-formed names will do.
    const absl::StatusOr<ResourceName> name = ParseName(kind, GetString(*resource, "name"));
    if (name.ok()) names.push_back(name->Short());
  }
  return names;
}

// `given` is the command and the arguments that are complete.
Words ArgumentWords(const std::string& argument, const Words& given, const ContextChoice& gateway) {
  const std::string& command = given[0];
  if (argument == "KIND" || argument == "KINDS") return KindWords(command);
  if (argument == "SHELL") return {"bash", "zsh"};
  if (argument == "ACTION") return {"list", "use", "set", "delete"};
  if (command == "context") return ContextNames();
  if (command == "create" || command == "put") return {};
  if (command == "profile") return Names(FabricKind(), gateway);
  if (command == "top") return Names(DomainKind(), gateway);
  if (command == "cat" || command == "copy") return Names(RegionKind(), gateway);
  if (argument != "NAME" && argument != "PARENT") return {};
  const absl::StatusOr<const ResourceKind*> kind = FindKind(given[1], AllKinds());
  if (!kind.ok()) return {};
  if (argument == "NAME") return Names(**kind, gateway);
  return (*kind)->depth > 1 ? Names(*AllKinds()[(*kind)->depth - 2], gateway) : Words();
}

Words FlagValues(const std::string& flag) {
  if (flag == "-o" || flag == "--output") return {"table", "json", "yaml", "name"};
  if (flag == "--context") return ContextNames();
  if (flag.ends_with("-access")) return {"none", "read", "read-write"};
  return {};
}

void NoteFlag(const std::string& flag, const std::string& value, ContextChoice& choice) {
  if (flag == "--context") choice.name = value;
  for (const ContextField& field : kContextFields) {
    // Standard input is the user's terminal during completion, so it must not be read.
    if (flag == std::string("--") + field.name && value != "-")
      choice.overrides.*field.member = value;
  }
}

Words Candidates(const Syntax& syntax, std::span<const std::string> words) {
  ContextChoice gateway;
  std::map<std::string, bool> flags = syntax.at("").flags;
  Words given;
  for (size_t i = 0; i + 1 < words.size(); ++i) {
    const std::string& word = words[i];
    if (const size_t equals = word.find('='); equals != std::string::npos) {
      NoteFlag(word.substr(0, equals), word.substr(equals + 1), gateway);
    }
    if (const auto flag = flags.find(word); flag != flags.end() && flag->second) {
      if (++i + 1 == words.size()) return FlagValues(word);
      NoteFlag(word, words[i], gateway);
    } else if (word == "-" || !word.starts_with('-')) {
      given.push_back(word);
      if (!syntax.contains(given[0])) return {};
      flags.insert(syntax.at(given[0]).flags.begin(), syntax.at(given[0]).flags.end());
    }
  }
  Words found;
  if (words.back().starts_with('-')) {
    for (const auto& [flag, takes_value] : flags) found.push_back(flag);
  } else if (given.empty()) {
    for (const auto& [command, ignored] : syntax) found.push_back(command);
  } else if (const Words& arguments = syntax.at(given[0]).arguments;
             given.size() <= arguments.size()) {
    found = ArgumentWords(arguments[given.size() - 1], given, gateway);
  }
  return found;
}

}  // namespace

absl::StatusOr<std::string> CompletionScript(const std::string& shell) {
  if (shell == "bash") return kBashScript;
  if (shell == "zsh") return kZshScript;
  return absl::InvalidArgumentError("no completion for " + text::Quote(shell) +
                                    ": use bash or zsh");
}

std::vector<std::string> Complete(const Syntax& syntax, std::span<const std::string> words) {
  if (words.empty()) return {};
  Words found = Candidates(syntax, words);
  std::erase_if(found, [&](const std::string& word) {
    return word.empty() || !word.starts_with(words.back());
  });
  return found;
}

}  // namespace weft::ctl
