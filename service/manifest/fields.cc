#include "service/manifest/fields.h"

#include <google/protobuf/util/time_util.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "dataplane/base/check.h"
#include "service/text/quantity.h"
#include "service/text/quote.h"
#include "weft/v1/gateway.pb.h"

namespace weft::ctl {
namespace {

namespace protobuf = google::protobuf;
using protobuf::util::TimeUtil;

bool IsRate(const Field& field) { return field.name().ends_with("_bytes_per_second"); }

bool IsSize(const Field& field) { return field.name().ends_with("_bytes") || IsRate(field); }

std::string Spell(const std::string& enum_name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(enum_name), {{"_", "-"}});
}

std::string Spell(const protobuf::EnumValueDescriptor& value) {
  // Every enum starts with PREFIX_UNSPECIFIED.
  const size_t prefix = value.type()->value(0)->name().rfind('_') + 1;
  return Spell(value.name().substr(prefix));
}

absl::StatusOr<int> ParseEnum(const protobuf::EnumDescriptor& type, const std::string& text) {
  std::vector<std::string> known;
  for (int i = 1; i < type.value_count(); ++i) {
    const protobuf::EnumValueDescriptor& value = *type.value(i);
    known.push_back(Spell(value));
    if (Spell(text) == known.back() || text == value.name()) return value.number();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("unknown value ", text::Quote(text), ": ", text::Suggest(text, known)));
}

absl::StatusOr<uint32_t> ParseSmallSize(const std::string& text) {
  WEFT_ASSIGN_OR_RETURN(const uint64_t bytes, text::ParseSize(text));
  if (bytes <= UINT32_MAX) return static_cast<uint32_t>(bytes);
  return absl::InvalidArgumentError(absl::StrCat(text::Quote(text), " is too large"));
}

absl::Status SetEnums(Message& message, const Field& field, const std::string& text) {
  const protobuf::Reflection& reflection = *message.GetReflection();
  if (!field.is_repeated()) {
    WEFT_ASSIGN_OR_RETURN(const int number, ParseEnum(*field.enum_type(), text));
    reflection.SetEnumValue(&message, &field, number);
    return absl::OkStatus();
  }
  for (const absl::string_view item : absl::StrSplit(text, ',')) {
    const std::string word(absl::StripAsciiWhitespace(item));
    WEFT_ASSIGN_OR_RETURN(const int number, ParseEnum(*field.enum_type(), word));
    reflection.AddEnumValue(&message, &field, number);
  }
  return absl::OkStatus();
}

absl::Status AddCounts(Message& message, const Field& field, const std::string& text) {
  if (text == "none") return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> items, text::SplitNumbers(text));
  for (const std::string& item : items) {
    WEFT_ASSIGN_OR_RETURN(const uint32_t count, text::ParseCount(item));
    message.GetReflection()->AddUInt32(&message, &field, count);
  }
  return absl::OkStatus();
}

Tree DurationTree(const protobuf::Duration& duration, Style style) {
  if (style == Style::kData) return StringEntry("", TimeUtil::ToString(duration));
  const std::chrono::nanoseconds length(TimeUtil::DurationToNanoseconds(duration));
  return StringEntry("", style == Style::kExact ? text::FormatDuration(length)
                                                : text::FormatApproximateDuration(length));
}

Tree TimeTree(const protobuf::Timestamp& time, Style style) {
  if (style != Style::kRounded) return StringEntry("", TimeUtil::ToString(time));
  const std::chrono::seconds age(
      std::max<int64_t>(0, TimeUtil::DurationToSeconds(TimeUtil::GetCurrentTime() - time)));
  return StringEntry("", age.count() < 120 ? absl::StrCat(age.count(), " s")
                                           : text::FormatApproximateDuration(age));
}

Tree NumberTree(const Field& field, uint64_t number, Style style) {
  if (!IsSize(field) || style == Style::kData) return LiteralEntry("", absl::StrCat(number));
  return LiteralEntry(
      "", style == Style::kExact ? text::FormatSize(number) : text::FormatApproximateSize(number));
}

Tree EnumTree(const Field& field, int number) {
  const protobuf::EnumValueDescriptor* value = field.enum_type()->FindValueByNumber(number);
  return StringEntry("", value != nullptr ? Spell(*value) : absl::StrCat(number));
}

Tree MessageTree(const Message& message, Style style) {
  if (const auto* duration = dynamic_cast<const protobuf::Duration*>(&message)) {
    return DurationTree(*duration, style);
  }
  if (const auto* time = dynamic_cast<const protobuf::Timestamp*>(&message)) {
    return TimeTree(*time, style);
  }
  return ToTree(message, style);
}

// Returns a null tree for a field that is to be left out.
Tree SingularTree(const Message& message, const Field& field, Style style) {
  const protobuf::Reflection& reflection = *message.GetReflection();
  switch (field.cpp_type()) {
    case Field::CPPTYPE_BOOL:
      return LiteralEntry("", reflection.GetBool(message, &field) ? "true" : "false");
    case Field::CPPTYPE_INT32:
      return LiteralEntry("", absl::StrCat(reflection.GetInt32(message, &field)));
    case Field::CPPTYPE_UINT32:
      return NumberTree(field, reflection.GetUInt32(message, &field), style);
    case Field::CPPTYPE_UINT64:
      return NumberTree(field, reflection.GetUInt64(message, &field), style);
    case Field::CPPTYPE_ENUM:
      if (!reflection.HasField(message, &field)) return {};
      return EnumTree(field, reflection.GetEnumValue(message, &field));
    case Field::CPPTYPE_MESSAGE:
      if (!reflection.HasField(message, &field)) return {};
      return MessageTree(reflection.GetMessage(message, &field), style);
    case Field::CPPTYPE_STRING: {
      const std::string value = reflection.GetString(message, &field);
      if (value.empty()) return {};
      if (field.type() == Field::TYPE_BYTES) return StringEntry("", absl::Base64Escape(value));
      const bool is_name = field.name() == "name" || field.name() == "fabric";
      const bool shorten = style == Style::kRounded && is_name && value.starts_with("fabrics/");
      return StringEntry("", shorten ? Shorten(value) : value);
    }
    default:
      return {};
  }
}

// The API repeats only enums, counts, texts and messages, and its maps have string keys.
Tree RepeatedTree(const Message& message, const Field& field, Style style) {
  const protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<Tree> children;
  for (int i = 0; i < reflection.FieldSize(message, &field); ++i) {
    if (field.enum_type() != nullptr) {
      children.push_back(EnumTree(field, reflection.GetRepeatedEnumValue(message, &field, i)));
      continue;
    }
    if (field.type() == Field::TYPE_UINT32) {
      children.push_back(
          NumberTree(field, reflection.GetRepeatedUInt32(message, &field, i), style));
      continue;
    }
    if (field.type() == Field::TYPE_STRING) {
      children.push_back(StringEntry("", reflection.GetRepeatedString(message, &field, i)));
      continue;
    }
    const Message& item = reflection.GetRepeatedMessage(message, &field, i);
    if (!field.is_map()) {
      children.push_back(MessageTree(item, style));
      continue;
    }
    Tree value = SingularTree(item, FieldOf(item, "value"), style);
    if (value.type == Tree::Type::kNull) value = StringEntry("", "");
    value.key = GetString(item, "key");
    children.push_back(std::move(value));
  }
  if (!field.is_map()) return ListOf(std::move(children));
  std::ranges::sort(children, {}, &Tree::key);
  return MapOf(std::move(children));
}

}  // namespace

MessagePtr NewMessage(const std::string& type) {
  const protobuf::Descriptor* descriptor =
      v1::GetNodeRequest::descriptor()->file()->pool()->FindMessageTypeByName("weft.v1." + type);
  WEFT_CHECK(descriptor != nullptr);
  return MessagePtr(protobuf::MessageFactory::generated_factory()->GetPrototype(descriptor)->New());
}

MessagePtr Clone(const Message& message) {
  MessagePtr copy(message.New());
  copy->CopyFrom(message);
  return copy;
}

const Field& FieldOf(const Message& message, const std::string& name) {
  const Field* field = message.GetDescriptor()->FindFieldByName(name);
  WEFT_CHECK(field != nullptr);
  return *field;
}

std::string GetString(const Message& message, const std::string& name) {
  return message.GetReflection()->GetString(message, &FieldOf(message, name));
}

void SetString(Message& message, const std::string& name, const std::string& value) {
  message.GetReflection()->SetString(&message, &FieldOf(message, name), value);
}

void SetBool(Message& message, const std::string& name, bool value) {
  message.GetReflection()->SetBool(&message, &FieldOf(message, name), value);
}

const Message& GetMessage(const Message& message, const std::string& name) {
  return message.GetReflection()->GetMessage(message, &FieldOf(message, name));
}

Message& MutableMessage(Message& message, const std::string& name) {
  return *message.GetReflection()->MutableMessage(&message, &FieldOf(message, name));
}

absl::Status SetFromText(Message& message, const Field& field, const std::string& text) {
  const protobuf::Reflection& reflection = *message.GetReflection();
  if (field.enum_type() != nullptr) return SetEnums(message, field, text);
  if (field.is_repeated()) return AddCounts(message, field, text);
  if (field.type() == Field::TYPE_STRING) {
    if (!text::IsUtf8(text)) return absl::InvalidArgumentError("it must be UTF-8 text");
    reflection.SetString(&message, &field, text);
  } else if (field.type() == Field::TYPE_BOOL) {
    WEFT_ASSIGN_OR_RETURN(const bool value, text::ParseBool(text));
    reflection.SetBool(&message, &field, value);
  } else if (field.type() == Field::TYPE_UINT32) {
    WEFT_ASSIGN_OR_RETURN(const uint32_t count,
                          IsSize(field) ? ParseSmallSize(text) : text::ParseCount(text));
    reflection.SetUInt32(&message, &field, count);
  } else if (IsSize(field)) {
    WEFT_ASSIGN_OR_RETURN(const uint64_t bytes,
                          IsRate(field) ? text::ParseBytesPerSecond(text) : text::ParseSize(text));
    reflection.SetUInt64(&message, &field, bytes);
  } else {
    WEFT_CHECK(field.message_type() == protobuf::Duration::descriptor());
    WEFT_ASSIGN_OR_RETURN(const auto duration, text::ParseDuration(text));
    reflection.MutableMessage(&message, &field)
        ->CopyFrom(TimeUtil::NanosecondsToDuration(duration.count()));
  }
  return absl::OkStatus();
}

absl::Status SetPathFromText(Message& message, const std::string& path, const std::string& text) {
  const size_t dot = path.find('.');
  if (dot == std::string::npos) return SetFromText(message, FieldOf(message, path), text);
  return SetPathFromText(MutableMessage(message, path.substr(0, dot)), path.substr(dot + 1), text);
}

void AddLabel(Message& resource, const std::string& key, const std::string& value) {
  Message& entry = *resource.GetReflection()->AddMessage(&resource, &FieldOf(resource, "labels"));
  SetString(entry, "key", key);
  SetString(entry, "value", value);
}

Tree ToTree(const Message& message, Style style) {
  std::vector<Tree> entries;
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const Field& field = *message.GetDescriptor()->field(i);
    Tree value = field.is_repeated() ? RepeatedTree(message, field, style)
                                     : SingularTree(message, field, style);
    value.key = field.name();
    if (value.type != Tree::Type::kNull) entries.push_back(std::move(value));
  }
  return MapOf(std::move(entries));
}

Tree ResourceTree(const ResourceKind& kind, const Message& resource, Style style) {
  Tree tree = ToTree(resource, style);
  tree.children.insert(tree.children.begin(), StringEntry("kind", kind.type));
  return tree;
}

}  // namespace weft::ctl
