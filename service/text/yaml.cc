#include "service/text/yaml.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <map>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "dataplane/base/check.h"
#include "service/text/lookalikes.h"
#include "service/text/quote.h"
#include "service/text/small_file.h"

namespace weft::text {
namespace {

using Type = YamlNode::Type;

// Thrown at a value that YAML would accept, though it is not what its writer saw.
struct MisleadingValue {
  int line;  // The value begins on this line.
  const Lookalike* cause;
};

// Builds trees from the parser's events. yaml-cpp's own tree accepts duplicate keys, and lets
// aliases make it cyclic or exponentially large. Like the parser, this reports errors by throwing.
class TreeBuilder : public YAML::EventHandler {
 public:
  std::vector<YamlNode> TakeDocuments() { return std::move(documents_); }

  void OnDocumentStart(const YAML::Mark& mark) override {
    // On some stray punctuation the parser yields empty documents for ever, consuming nothing.
    if (mark.pos == document_position_) throw YAML::ParserException(mark, "unexpected character");
    document_position_ = mark.pos;
    anchors_.clear();
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    Add({.line = mark.line + 1}, anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) throw YAML::ParserException(mark, "an alias cannot hold itself");
    YamlNode copy = found->second;
    copy.line = mark.line + 1;
    ChargeTree(copy, open_.size());
    Add(std::move(copy), YAML::NullAnchor);
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    // The value is not quoted, since it may be a secret.
    if (!IsUtf8(value)) Fail(mark.line + 1, "this text is not UTF-8: save the file as UTF-8");
    if (const Lookalike* odd = tag == "?" ? FindLookalikeOfSyntax(value) : nullptr) {
      throw MisleadingValue{mark.line + 1, odd};
    }
    Add({.type = Type::kScalar, .line = mark.line + 1, .text = value, .is_string = tag != "?"},
        anchor);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value) override {
    Open(Type::kList, mark, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value) override {
    Open(Type::kMap, mark, anchor);
  }
  void OnSequenceEnd() override { Close(); }
  void OnMapEnd() override { Close(); }

 private:
  struct Unfinished {
    YamlNode node;  // A map's children are still keys and values by turns.
    YAML::anchor_t anchor;
  };

  [[noreturn]] static void Fail(int line, const std::string& message) {
    YAML::Mark mark;
    mark.line = line - 1;
    throw YAML::ParserException(mark, message);
  }

  static std::vector<YamlNode> PairUp(std::vector<YamlNode> parts) {
    std::vector<YamlNode> entries;
    std::vector<YamlNode> merged;
    std::map<std::string, int> lines;
    for (size_t i = 0; i + 1 < parts.size(); i += 2) {
      const YamlNode& key = parts[i];
      YamlNode& value = parts[i + 1];
      if (key.type != Type::kScalar) Fail(key.line, "a key must be text");
      const auto [first, is_new] = lines.emplace(key.text, key.line);
      if (!is_new) {
        Fail(key.line, absl::StrCat("duplicate key ", Quote(key.text), ": it is also on line ",
                                    first->second, " (separate documents with ---)"));
      }
      value.key = key.text;
      value.line = key.line;
      if (key.text != "<<" || key.is_string) {
        entries.push_back(std::move(value));
      } else if (value.type == Type::kList) {
        merged = std::move(value.children);
      } else {
        merged.push_back(std::move(value));
      }
    }
    for (YamlNode& map : merged) {
      if (map.type != Type::kMap) Fail(map.line, "<< takes a map or a list of maps");
      for (YamlNode& entry : map.children) {
        if (lines.emplace(entry.key, entry.line).second) entries.push_back(std::move(entry));
      }
    }
    return entries;
  }

  void Charge(const YamlNode& node, size_t depth) {
    bytes_ += node.key.size() + node.text.size();
    if (++nodes_ > kYamlNodesMax || bytes_ > kYamlBytesMax) {
      Fail(node.line, "too much content, counting what aliases repeat: split the file");
    }
    if (depth > kYamlDepthMax) {
      Fail(node.line, absl::StrCat("nested more than ", kYamlDepthMax, " levels deep"));
    }
  }

  void ChargeTree(const YamlNode& node, size_t depth) {
    Charge(node, depth);
    for (const YamlNode& child : node.children) ChargeTree(child, depth + 1);
  }

  void Open(Type type, const YAML::Mark& mark, YAML::anchor_t anchor) {
    open_.push_back({{.type = type, .line = mark.line + 1}, anchor});
    Charge(open_.back().node, open_.size());
  }

  void Close() {
    auto [node, anchor] = std::move(open_.back());
    open_.pop_back();
    if (node.type == Type::kMap) node.children = PairUp(std::move(node.children));
    Add(std::move(node), anchor);
  }

  void Add(YamlNode node, YAML::anchor_t anchor) {
    Charge(node, open_.size());
    if (anchor != YAML::NullAnchor) {
      ChargeTree(node, open_.size());
      anchors_[anchor] = node;
    }
    if (!open_.empty()) {
      open_.back().node.children.push_back(std::move(node));
    } else if (node.type != Type::kNull) {
      documents_.push_back(std::move(node));
    }
  }

  std::vector<YamlNode> documents_;
  std::vector<Unfinished> open_;
  std::map<YAML::anchor_t, YamlNode> anchors_;
  int document_position_ = -1;
  size_t nodes_ = 0;
  size_t bytes_ = 0;
};

// Returns the UTF-16 code unit of a leading \uXXXX, or 0.
uint32_t EscapedUnit(std::string_view text) {
  uint32_t unit = 0;
  if (text.size() >= 6 && text.starts_with("\\u"))
    std::from_chars(&text[2], &text[5] + 1, unit, 16);
  return unit;
}

// Translates the two things that JSON manifests may hold and YAML lacks: lines of // comments, and
// surrogate pairs. A JSON library would read both, but could not give the line of a bad key.
std::string JsonAsYaml(std::string_view rest) {
  std::string out;
  bool line_is_blank = true;
  while (!rest.empty()) {
    size_t taken = rest.starts_with("\\\\") ? 2 : 1;
    const uint32_t high = EscapedUnit(rest) - 0xd800;
    const uint32_t low = high < 0x400 ? EscapedUnit(rest.substr(6)) - 0xdc00 : 0x400;
    if (low < 0x400) {
      absl::StrAppend(&out, "\\U", absl::Hex(0x10000 + (high << 10) + low, absl::kZeroPad8));
      taken = 12;
    } else {
      out += line_is_blank && rest.starts_with("//") ? "#" : rest.substr(0, taken);
    }
    line_is_blank = rest[0] == '\n' || (line_is_blank && absl::ascii_isblank(rest[0]));
    rest.remove_prefix(taken);
  }
  return out;
}

// yaml-cpp decodes the bytes, but falls short of YAML in three ways. It takes neither a lone CR nor
// the BOMs that joining files leaves in the middle. It also lets an unclosed quote swallow the rest
// of a file that ends in a newline, so a comment is put last, in the file's own encoding.
std::string ForParser(std::string_view content) {
  using namespace std::string_literals;
  std::string text(content);
  if (text.starts_with("\xff\xfe")) return text + (text.ends_with("\n\0"s) ? "#\0"s : "\n\0#\0"s);
  if (text.starts_with("\xfe\xff")) return text + (text.ends_with("\0\n"s) ? "\0#"s : "\0\n\0#"s);
  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &text);
  absl::StrReplaceAll({{"\n\xef\xbb\xbf", "\n"}}, &text);
  const size_t first = text.find_first_not_of("\xef\xbb\xbf \t\n");
  if (first != std::string::npos && std::strchr("{[/", text[first]) != nullptr) {
    text = text.substr(0, first) + JsonAsYaml(text.substr(first));
  }
  return text + (text.ends_with('\n') ? "#" : "\n#");
}

std::string Explain(const YAML::Exception& error) {
  if (error.msg == YAML::ErrorMsg::EOF_IN_SCALAR || error.msg == YAML::ErrorMsg::DOC_IN_SCALAR) {
    return "a quote above this line is never closed";
  }
  if (error.msg == YAML::ErrorMsg::END_OF_MAP || error.msg == YAML::ErrorMsg::MAP_VALUE) {
    return error.msg + ": check the indentation (spaces, not tabs), and quote text that has \": \"";
  }
  return Printable(error.msg);
}

std::vector<std::string> LinesOf(const std::string& text) { return absl::StrSplit(text, '\n'); }

std::string Explain(const Lookalike& odd) {
  return absl::StrCat("this line has ", odd.name, ": ", odd.remedy(),
                      ", or put the value in straight quotes to keep it");
}

bool IsFence(absl::string_view line) {
  line = absl::StripLeadingAsciiWhitespace(absl::StripPrefix(line, "\xef\xbb\xbf"));
  return absl::StartsWith(line, "```") || absl::StartsWith(line, "~~~");
}

// Looks for a fence or a lookalike that was pasted in. The parser stumbles only some way after
// those, and would blame the indentation.
absl::Status Diagnose(const YAML::Exception& error, const std::string& text,
                      std::string_view file) {
  const std::vector<std::string> lines = LinesOf(text);
  if (const auto fence = std::ranges::find_if(lines, IsFence); fence != lines.end()) {
    return ErrorAt(file, static_cast<int>(fence - lines.begin()) + 1,
                   "this is a Markdown code fence: keep only the lines between the fences");
  }
  const int failed = std::max(error.mark.line, 0);
  int looked_at = 0;
  for (int i = std::min<int>(failed, std::ssize(lines) - 1); i >= 0 && looked_at < 2; --i) {
    const std::string code = lines[i].substr(0, (" " + lines[i]).find(" #"));
    if (const Lookalike* odd = FindLookalike(code)) {
      return ErrorAt(file, i + 1, Explain(*odd));
    }
    if (!absl::StripAsciiWhitespace(code).empty()) ++looked_at;
  }
  return ErrorAt(file, failed + 1, Explain(error));
}

// A value may go on over several lines, so this looks for the one that has the lookalike.
absl::Status Diagnose(const MisleadingValue& value, const std::string& text,
                      std::string_view file) {
  const std::vector<std::string> lines = LinesOf(text);
  for (int line = value.line; line <= std::ssize(lines); ++line) {
    if (lines[line - 1].find(value.cause->text) == std::string::npos) continue;
    return ErrorAt(file, line, Explain(*value.cause));
  }
  return ErrorAt(file, value.line, Explain(*value.cause));
}

}  // namespace

const YamlNode* YamlNode::Find(std::string_view wanted) const {
  const auto found = std::ranges::find(children, wanted, &YamlNode::key);
  return type == Type::kMap && found != children.end() ? &*found : nullptr;
}

absl::StatusOr<std::vector<YamlNode>> ParseYaml(std::string_view content, std::string_view file) {
  if (content.size() > kYamlBytesMax) {
    return absl::InvalidArgumentError(
        absl::StrCat(Printable(file), ": larger than the limit of ", kYamlBytesMax >> 20, "MiB"));
  }
  const std::string text = ForParser(content);
  std::istringstream stream(text);
  TreeBuilder builder;
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    return Diagnose(error, text, file);
  } catch (const MisleadingValue& value) {
    return Diagnose(value, text, file);
  }
  return builder.TakeDocuments();
}

absl::StatusOr<std::vector<YamlNode>> LoadYamlFile(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(const std::string content, ReadStartOfFile(path, kYamlBytesMax + 1));
  return ParseYaml(content, path);
}

absl::Status ErrorAt(std::string_view file, int line, std::string_view message) {
  return absl::InvalidArgumentError(absl::StrCat(file == "-" ? "<stdin>" : Printable(file), ":",
                                                 line, ": ", std::string(message)));
}

absl::StatusOr<bool> ParseBool(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(std::string(text));
  if (lower == "true" || lower == "yes" || lower == "on") return true;
  if (lower == "false" || lower == "no" || lower == "off") return false;
  return absl::InvalidArgumentError(absl::StrCat(Quote(text), " is neither true nor false"));
}

}  // namespace weft::text
