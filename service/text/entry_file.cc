#include "service/text/entry_file.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "service/text/quote.h"

namespace weft::text {
namespace {

using Type = YamlNode::Type;

absl::Status CheckField(const YamlNode& field, const std::vector<std::string>& known,
                        const std::string& path) {
  if (std::ranges::count(known, field.key) == 0) {
    return ErrorAt(path, field.line,
                   absl::StrCat("unknown key ", Quote(field.key), ": ", Suggest(field.key, known)));
  }
  // An empty value is never taken for an absent one: `fabric:` must not mean every fabric.
  if (field.type == Type::kScalar && !field.text.empty()) return absl::OkStatus();
  return ErrorAt(path, field.line, field.key + " needs one value: give it, or remove the key");
}

absl::Status CheckEntries(const YamlNode& list, const EntryFileFormat& format,
                          const std::string& path) {
  const std::string& id_key = format.entry_keys.front();
  const std::string form = absl::StrCat(list.key, " takes a list, as in \"- ", id_key, ": ...\"");
  if (list.type != Type::kList && list.type != Type::kNull) return ErrorAt(path, list.line, form);
  std::map<std::string, int> lines;
  for (const YamlNode& entry : list.children) {
    if (entry.type != Type::kMap) return ErrorAt(path, entry.line, form);
    for (const YamlNode& field : entry.children) {
      WEFT_RETURN_IF_ERROR(CheckField(field, format.entry_keys, path));
    }
    const std::string id = TextOf(entry, id_key);
    if (id.empty()) return ErrorAt(path, entry.line, "this entry needs a " + id_key);
    if (const auto [first, is_new] = lines.emplace(id, entry.line); !is_new) {
      return ErrorAt(path, entry.line,
                     absl::StrCat(Quote(id), " is also on line ", first->second, ": keep one"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<EntryFile> LoadEntryFile(const std::string& path, const EntryFileFormat& format) {
  WEFT_ASSIGN_OR_RETURN(const std::vector<YamlNode> documents, LoadYamlFile(path));
  if (documents.empty()) return EntryFile();
  if (documents.size() > 1 || documents[0].type != Type::kMap) {
    return ErrorAt(path, documents.back().line,
                   "expected one YAML document, with the keys version and " + format.list_key);
  }
  EntryFile file{.root = documents[0]};
  if (const YamlNode* version = file.root.Find("version"); version && version->text != "1") {
    return ErrorAt(path, version->line,
                   absl::StrCat("version ", Quote(version->text),
                                " is not one that this release reads: use version 1, or upgrade"));
  }
  std::vector<std::string> known = format.other_keys;
  known.insert(known.end(), {"version", format.list_key});
  for (const YamlNode& field : file.root.children) {
    const bool is_list = field.key == format.list_key;
    WEFT_RETURN_IF_ERROR(is_list ? CheckEntries(field, format, path)
                                 : CheckField(field, known, path));
    if (is_list) file.entries = field.children;
  }
  return file;
}

std::string TextOf(const YamlNode& map, std::string_view key) {
  const YamlNode* found = map.Find(key);
  return found == nullptr ? "" : found->text;
}

}  // namespace weft::text
