#include "service/resources/model/labels.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "service/resources/model/errors.h"
#include "service/text/quote.h"

namespace weft::resources {
namespace {

constexpr size_t kMaxLabels = 64;
constexpr size_t kMaxValueBytes = 256;

bool IsKey(std::string_view key) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.' || c == '/';
  };
  return !key.empty() && key.size() <= kMaxLabelKeyBytes && absl::ascii_isalnum(key[0]) &&
         std::ranges::all_of(key, allowed);
}

}  // namespace

absl::Status CheckLabels(const Labels& labels) {
  if (labels.size() > kMaxLabels) {
    return BadField("labels", "there are ", labels.size(), ": use at most ", kMaxLabels);
  }
  for (const auto& [key, value] : labels) {
    if (!IsKey(key)) {
      return BadField("labels", text::Quote(key), " is not a valid key: use 1 to ",
                      kMaxLabelKeyBytes,
                      " letters, digits, '-', '_', '.' or '/', starting with a letter or a digit");
    }
    if (value.size() > kMaxValueBytes || !text::IsUtf8(value)) {
      return BadField("labels." + key, "use UTF-8 text of at most ", kMaxValueBytes, " bytes");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<LabelFilter> LabelFilter::Parse(const std::string& filter) {
  LabelFilter parsed;
  for (const absl::string_view term : absl::StrSplit(filter, ',', absl::SkipWhitespace())) {
    Condition condition;
    absl::string_view key = absl::StripAsciiWhitespace(term);
    if (const size_t equals = key.find('='); equals != absl::string_view::npos) {
      absl::string_view value = key.substr(equals + 1);
      key = key.substr(0, equals);
      condition.negated = absl::ConsumeSuffix(&key, "!");
      if (!condition.negated) absl::ConsumePrefix(&value, "=");
      condition.value = absl::StrCat(absl::StripAsciiWhitespace(value));
    } else {
      condition.negated = absl::ConsumePrefix(&key, "!");
    }
    condition.key = absl::StrCat(absl::StripAsciiWhitespace(key));
    if (!IsKey(condition.key)) {
      return BadField("filter", text::Quote(absl::StrCat(term)),
                      " is not one of KEY=VALUE, KEY!=VALUE, KEY and !KEY");
    }
    if (parsed.conditions_.size() == kMaxLabels) {
      return BadField("filter", "use at most ", kMaxLabels, " conditions");
    }
    parsed.conditions_.push_back(std::move(condition));
  }
  return parsed;
}

bool LabelFilter::Matches(const Labels& labels) const {
  return std::ranges::all_of(conditions_, [&](const Condition& condition) {
    const auto label = labels.find(condition.key);
    const bool holds =
        label != labels.end() && (!condition.value || label->second == *condition.value);
    return holds != condition.negated;
  });
}

}  // namespace weft::resources
