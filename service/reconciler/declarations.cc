#include "service/reconciler/declarations.h"

#include <algorithm>
#include <optional>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "dataplane/base/check.h"

namespace weft::reconciler {
namespace {

std::optional<ctl::ResourceName> ParseFullName(const std::string& text) {
  for (const ctl::ResourceKind* kind : ctl::ProvisionedKinds()) {
    const absl::StatusOr<ctl::ResourceName> name = ctl::ParseName(*kind, text);
    if (name.ok() && name->Full() == text) return *name;
  }
  return std::nullopt;
}

// A short name of three ids may be an endpoint's or a region's.
std::vector<ctl::ResourceName> PossibleNames(const std::string& word) {
  if (const std::optional<ctl::ResourceName> full = ParseFullName(word)) return {*full};
  std::vector<ctl::ResourceName> names;
  for (const ctl::ResourceKind* kind : ctl::ProvisionedKinds()) {
    if (const auto name = ctl::ParseName(*kind, word); name.ok()) names.push_back(*name);
  }
  return names;
}

// Returns the words that follow "name" and a colon, in text that need not be YAML.
std::vector<ctl::ResourceName> NamesIn(std::string content) {
  // Without its zero bytes, the ASCII in a UTF-16 file can be searched too.
  std::erase(content, '\0');
  std::vector<ctl::ResourceName> names;
  for (const absl::string_view line : absl::StrSplit(content, absl::ByAnyChar("\r\n"))) {
    if (absl::StartsWith(absl::StripLeadingAsciiWhitespace(line), "#")) continue;
    std::string word;
    bool after_key = false;
    bool after_colon = false;
    for (const char c : absl::StrCat(line, " ")) {
      if (absl::ascii_isalnum(c) || absl::StrContains("-_./", c)) {
        word += c;
        continue;
      }
      if (!word.empty()) {
        if (after_colon) std::ranges::move(PossibleNames(word), std::back_inserter(names));
        after_key = word == "name";
        after_colon = false;
        word.clear();
      }
      after_colon |= after_key && c == ':';
    }
  }
  return names;
}

absl::StatusOr<std::vector<ctl::Declaration>> Parse(const std::string& path,
                                                    const absl::StatusOr<std::string>& content) {
  if (!content.ok()) return content.status();
  WEFT_ASSIGN_OR_RETURN(const auto documents, text::ParseYaml(*content, path));
  if (documents.empty()) {
    return text::ErrorAt(path, 1, "the manifest is empty: to declare nothing, write []");
  }
  return ctl::ReadEachResource(documents, path);
}

class DeclarationCollector {
 public:
  explicit DeclarationCollector(const Sources& known) : known_(known) {}

  // Returns a fault if some of the file cannot be attributed to a named resource.
  absl::Status AddFile(const std::string& path, const absl::StatusOr<std::string>& content) {
    WEFT_ASSIGN_OR_RETURN(std::vector<ctl::Declaration> declarations, Parse(path, content));
    absl::Status nameless;
    for (ctl::Declaration& each : declarations) {
      if (each.name.kind == nullptr) {
        nameless.Update(each.fault);
      } else if (!each.ephemeral) {
        Add(std::move(each));
      }
    }
    return nameless;
  }

  // Lays a file's fault on the resources that it concerns, and returns false if there are none.
  // Call it after every AddFile. An empty `path` stands for all files.
  bool ChargeFault(const std::string& path, const std::string& content, const absl::Status& fault) {
    std::vector<ctl::ResourceName> names = NamesIn(content);
    std::erase_if(names,
                  [&](const ctl::ResourceName& name) { return spelt_out_.contains(name.Short()); });
    for (const auto& [full_name, source] : known_) {
      if (!path.empty() && !source.file.empty() && source.file != path) continue;
      if (const std::optional<ctl::ResourceName> name = ParseFullName(full_name))
        names.push_back(*name);
    }
    bool charged = false;
    for (const ctl::ResourceName& name : names) {
      if (by_name_.contains(name.Full())) continue;
      by_name_.emplace(name.Full(), Unknown(name, path, fault));
      charged = true;
    }
    return charged;
  }

  std::vector<ctl::Declaration> Take() {
    std::vector<ctl::Declaration> all;
    for (auto& [name, each] : by_name_) {
      // A token that is replaced must stop working, whatever is wrong with the text that names it.
      if (each.secret_file.empty() && !each.Knows(each.name.kind->secret_path)) {
        each.secret_file = SourceOf(name).secret_file;
      }
      all.push_back(std::move(each));
    }
    return all;
  }

 private:
  Source SourceOf(const std::string& name) const {
    const auto found = known_.find(name);
    return found == known_.end() ? Source() : found->second;
  }

  ctl::Declaration Unknown(const ctl::ResourceName& name, const std::string& path,
                           const absl::Status& fault) const {
    const std::string file = path.empty() ? SourceOf(name.Full()).file : path;
    ctl::Declaration blank{.name = name,
                           .resource = ctl::NewMessage(name.kind->type),
                           .file = file,
                           .place = file,
                           .fault = fault};
    for (const ctl::Setting& setting : name.kind->settings) blank.unknown.insert(setting.path);
    return blank;
  }

  void Add(ctl::Declaration declaration) {
    spelt_out_.insert(declaration.name.Short());
    const std::string name = declaration.name.Full();
    const auto found = by_name_.find(name);
    if (found == by_name_.end()) {
      by_name_.emplace(name, std::move(declaration));
      return;
    }
    ctl::Declaration& first = found->second;
    const absl::Status fault =
        first.fault.ok() ? ctl::RepeatedName(declaration, first) : first.fault;
    // Only the file that declared the resource before has a say in who gets in.
    const std::string home = SourceOf(name).file;
    if ((first.file == home) == (declaration.file == home)) {
      first = Unknown(first.name, "", fault);
    } else if (declaration.file == home) {
      first = std::move(declaration);
    }
    first.fault = fault;
  }

  const Sources& known_;
  std::map<std::string, ctl::Declaration> by_name_;
  // These are the short names of the declarations that could be read.
  std::set<std::string> spelt_out_;
};

}  // namespace

Declarations ReadDeclarations(const absl::StatusOr<ManifestFiles>& files, const Sources& known) {
  DeclarationCollector collector(known);
  if (!files.ok()) {
    collector.ChargeFault("", "", files.status());
    return {.resources = collector.Take(), .stray_faults = {files.status()}};
  }
  std::map<std::string, absl::Status> faults;
  for (const auto& [path, content] : *files) faults[path] = collector.AddFile(path, content);
  Declarations declarations;
  for (const auto& [path, content] : *files) {
    const absl::Status& fault = faults[path];
    if (fault.ok() || collector.ChargeFault(path, content.value_or(""), fault)) continue;
    declarations.stray_faults.push_back(fault);
    declarations.incomplete |= !content.ok() || absl::StripAsciiWhitespace(*content).empty();
  }
  declarations.resources = collector.Take();
  return declarations;
}

}  // namespace weft::reconciler
