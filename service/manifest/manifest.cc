#include "service/manifest/manifest.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "dataplane/base/check.h"
#include "service/resources/model/labels.h"
#include "service/text/annotate.h"
#include "service/text/quote.h"

namespace weft::ctl {
namespace {

using Type = Tree::Type;

// Returns every key that a message accepts: size_bytes, size, and sizeBytes as grpcurl prints it.
std::map<std::string, const Field*> Spellings(const Message& message) {
  std::map<std::string, const Field*> spellings;
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const Field* field = message.GetDescriptor()->field(i);
    spellings.emplace(field->name(), field);
    spellings.emplace(absl::StripSuffix(field->name(), "_bytes"), field);
    spellings.emplace(field->json_name(), field);
  }
  return spellings;
}

bool NamesSecretFile(const ResourceKind& kind, const std::string& key) {
  const std::string& secret = kind.secret_path;
  return !secret.empty() && (key == secret + "_file" || key == secret + "File");
}

// The keys that are worth suggesting under `prefix`, which is empty or ends in a dot.
std::vector<std::string> SettableKeys(std::span<const ResourceKind* const> kinds,
                                      const std::string& prefix) {
  std::vector<std::string> keys;
  if (prefix.empty()) keys = {"kind", "name", "labels"};
  const auto add = [&](const std::string& key) {
    if (std::ranges::find(keys, key) == keys.end()) keys.push_back(key);
  };
  for (const ResourceKind* kind : kinds) {
    for (const Setting& setting : kind->settings) {
      if (!setting.path.starts_with(prefix)) continue;
      const std::string rest = setting.path.substr(prefix.size());
      const std::string key = rest.substr(0, rest.find('.'));
      add(std::string(absl::StripSuffix(key, "_bytes")));
      add(key);
    }
    if (prefix.empty() && !kind->secret_path.empty()) add(kind->secret_path + "_file");
  }
  return keys;
}

class ResourceReader {
 public:
  ResourceReader(const Tree& tree, const std::string& file) : tree_(tree), file_(file) {}

  Declaration Read() {
    Declaration declaration{
        .file = file_, .place = absl::StrCat(file_ == "-" ? "<stdin>" : file_, ":", tree_.line)};
    absl::Status& fault = declaration.fault;
    fault = tree_.type == Type::kMap ? ReadKind()
                                     : Error(tree_, "expected a resource, with a kind and a name");
    if (!fault.ok()) return declaration;
    declaration.resource = NewMessage(kind_->type);
    fault.Update(ReadMap(tree_, "", *declaration.resource));
    fault.Update(ReadSecretFileName(declaration));
    fault.Update(ReadName(declaration.name));
    if (fault.ok() && kind_ == &RegionKind() && !given_.contains("size_bytes")) {
      fault = Error(tree_, declaration.name.Described() + " needs a size, such as `size: 1GiB`");
    }
    declaration.ephemeral = fault.ok() && TextAt(tree_, "ephemeral") == "true";
    for (const Setting& setting : kind_->settings) {
      if (!fault.ok() && !given_.contains(setting.path)) declaration.unknown.insert(setting.path);
    }
    return declaration;
  }

 private:
  absl::Status Error(const Tree& node, const std::string& message) const {
    return text::ErrorAt(file_, node.line, message);
  }

  absl::Status UnknownKey(const Tree& entry, std::span<const std::string> known) const {
    // With no space after the colon, a value becomes part of its key, and it may be a secret.
    if (const size_t colon = entry.key.find_first_of(":= "); colon != std::string::npos) {
      return Error(entry, absl::StrCat("unknown key that starts with ",
                                       text::Quote(entry.key.substr(0, colon + 1)),
                                       ": write KEY: VALUE, with no space in the key"));
    }
    return Error(entry, absl::StrCat("unknown key ", text::Quote(entry.key), ": ",
                                     text::Suggest(entry.key, known)));
  }

  absl::Status ReadKind() {
    const Tree* kind = tree_.Find("kind");
    if (kind == nullptr) {
      // The likeliest cause is that "kind" itself is misspelt.
      const std::vector<std::string> known = SettableKeys(ProvisionedKinds(), "");
      for (const Tree& entry : tree_.children) {
        const bool is_known =
            std::ranges::any_of(ProvisionedKinds(), [&](const ResourceKind* other) {
              return Spellings(*NewMessage(other->type)).contains(entry.key) ||
                     NamesSecretFile(*other, entry.key);
            });
        if (!is_known) return UnknownKey(entry, known);
      }
      return Error(tree_, "this resource needs a kind: Fabric, Domain, Endpoint or Region");
    }
    const absl::StatusOr<const ResourceKind*> found = FindKind(kind->text, ProvisionedKinds());
    if (!found.ok()) return Error(*kind, absl::StrCat(found.status().message()));
    kind_ = *found;
    return absl::OkStatus();
  }

  absl::Status ReadName(ResourceName& name) const {
    const Tree* entry = tree_.Find("name");
    if (entry == nullptr || entry->type != Type::kScalar) {
      return Error(entry != nullptr ? *entry : tree_,
                   absl::StrCat("this ", kind_->singular, " needs a name, as ", kind_->form));
    }
    const absl::StatusOr<ResourceName> parsed = ParseName(*kind_, entry->text);
    if (!parsed.ok()) return Error(*entry, absl::StrCat(parsed.status().message()));
    name = *parsed;
    return absl::OkStatus();
  }

  // Reads all that it can, and returns the first fault.
  absl::Status ReadMap(const Tree& map, const std::string& prefix, Message& message) {
    const std::map<std::string, const Field*> spellings = Spellings(message);
    std::map<const Field*, const Tree*> seen;
    absl::Status status;
    for (const Tree& entry : map.children) {
      if (prefix.empty() && (entry.key == "kind" || NamesSecretFile(*kind_, entry.key))) continue;
      const auto found = spellings.find(entry.key);
      if (found == spellings.end()) {
        if (status.ok()) status = UnknownKey(entry, SettableKeys({&kind_, 1}, prefix));
        continue;
      }
      const Field& field = *found->second;
      if (const auto [first, is_new] = seen.emplace(&field, &entry); !is_new) {
        status.Update(Error(entry, absl::StrCat(entry.key, " repeats ", first->second->key,
                                                " on line ", first->second->line, ": keep one")));
        given_.erase(prefix + field.name());
      } else if (entry.type != Type::kNull) {
        status.Update(ReadField(entry, prefix + field.name(), field, message));
      }
    }
    return status;
  }

  absl::Status ReadField(const Tree& entry, const std::string& path, const Field& field,
                         Message& message) {
    const bool is_group = !SettableKeys({&kind_, 1}, path + ".").empty();
    if (is_group || path == "labels") {
      if (entry.type != Type::kMap) return Error(entry, entry.key + " takes a map of KEY: VALUE");
      return is_group ? ReadMap(entry, path + ".", MutableMessage(message, field.name()))
                      : ReadLabels(entry, message);
    }
    if (std::ranges::find(kind_->settings, path, &Setting::path) == kind_->settings.end()) {
      return absl::OkStatus();
    }
    const bool is_list = field.is_repeated() && entry.type == Type::kList;
    for (const Tree& value : is_list ? std::span(entry.children) : std::span(&entry, 1)) {
      if (value.type != Type::kScalar) return Error(value, entry.key + " takes a plain value here");
      const absl::Status status = SetFromText(message, field, value.text);
      if (!status.ok()) return Error(value, absl::StrCat(entry.key, ": ", status.message()));
    }
    given_.insert(path);
    return absl::OkStatus();
  }

  absl::Status ReadSecretFileName(Declaration& declaration) const {
    for (const Tree& entry : tree_.children) {
      if (!NamesSecretFile(*kind_, entry.key)) continue;
      // Even a null is refused: a template's missing value must not leave a fabric with no secret.
      if (entry.text.empty() || std::ranges::any_of(entry.text, absl::ascii_iscntrl)) {
        return Error(entry, entry.key + " takes the path of a file");
      }
      if (!declaration.secret_file.empty() ||
          !GetString(*declaration.resource, kind_->secret_path).empty()) {
        return Error(entry, "the " + kind_->secret_path + " is given twice: keep one");
      }
      const std::filesystem::path directory = std::filesystem::path(file_).parent_path();
      declaration.secret_file = (directory.empty() ? "." : directory) / entry.text;
    }
    return absl::OkStatus();
  }

  absl::Status ReadLabels(const Tree& labels, Message& resource) const {
    for (const Tree& label : labels.children) {
      if (label.type == Type::kList || label.type == Type::kMap) {
        return Error(label, absl::StrCat("the label ", text::Quote(label.key),
                                         " takes text: check the indentation, or add quotes"));
      }
      // The gateway checks the rest. A long key cannot even be printed as YAML.
      if (label.key.size() > resources::kMaxLabelKeyBytes) {
        return Error(label, absl::StrCat("a label's key has ", label.key.size(),
                                         " bytes: use at most ", resources::kMaxLabelKeyBytes));
      }
      AddLabel(resource, label.key, label.text);
    }
    return absl::OkStatus();
  }

  const Tree& tree_;
  const std::string& file_;
  const ResourceKind* kind_ = nullptr;
  std::set<std::string> given_;  // The paths of the settings that were read.
};

}  // namespace

absl::Status RepeatedName(const Declaration& again, const Declaration& first) {
  const std::string where = first.file == again.file
                                ? "on line " + first.place.substr(first.place.rfind(':') + 1)
                                : "at " + first.place;
  return absl::InvalidArgumentError(text::Printable(absl::StrCat(
      again.place, ": ", again.name.Described(), " is also declared ", where, ": keep one")));
}

Declaration Declaration::Copy() const {
  return {name, Clone(*resource), file, place, secret_file, ephemeral, fault, unknown};
}

std::vector<Declaration> ReadEachResource(std::span<const Tree> documents,
                                          const std::string& file) {
  std::vector<Declaration> declarations;
  for (const Tree& document : documents) {
    const bool is_list = document.type == Type::kList;
    for (const Tree& tree : is_list ? std::span(document.children) : std::span(&document, 1)) {
      declarations.push_back(ResourceReader(tree, file).Read());
    }
  }
  return declarations;
}

absl::StatusOr<std::vector<Declaration>> ReadManifest(std::span<const Tree> documents,
                                                      const std::string& file) {
  if (documents.empty()) return text::ErrorAt(file, 1, "the manifest is empty");
  std::vector<Declaration> declarations = ReadEachResource(documents, file);
  std::map<std::string, const Declaration*> by_name;
  for (const Declaration& each : declarations) {
    WEFT_RETURN_IF_ERROR(each.fault);
    const auto [first, is_new] = by_name.emplace(each.name.Described(), &each);
    if (!is_new) return RepeatedName(each, *first->second);
  }
  std::ranges::stable_sort(declarations, {},
                           [](const Declaration& each) { return each.name.kind->depth; });
  return declarations;
}

absl::Status SetSecret(Declaration& declaration, const absl::StatusOr<std::string>& content) {
  const std::string& path = declaration.name.kind->secret_path;
  declaration.unknown.erase(path);
  absl::Status status =
      content.ok() ? SetPathFromText(*declaration.resource, path, *content) : content.status();
  if (status.ok()) return status;
  declaration.unknown.insert(path);
  return text::Annotate(absl::StrCat(declaration.place, ": ", path, "_file: "), status);
}

}  // namespace weft::ctl
