#include "service/resources/model/names.h"

#include <xxhash.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "dataplane/base/check.h"
#include "service/resources/model/errors.h"
#include "service/text/host_port.h"
#include "service/text/id.h"
#include "service/text/quote.h"

namespace weft::resources {
namespace {

constexpr std::string_view kWildcard = "-";
constexpr size_t kDefaultPageSize = 500;
constexpr size_t kMaxPageSize = 1000;

// Stops after more segments than any name has.
std::vector<std::string_view> Split(std::string_view text) {
  constexpr size_t kMaxSegments = 7;
  std::vector<std::string_view> segments;
  for (size_t slash = 0; slash != std::string_view::npos && segments.size() < kMaxSegments;) {
    slash = text.find('/');
    segments.push_back(text.substr(0, slash));
    text.remove_prefix(std::min(text.size(), segments.back().size() + 1));
  }
  return segments;
}

std::string Template(Kind kind) {
  const std::string id(1, absl::ascii_toupper(KindName(kind)[0]));
  return ChildName(kind == Kind::kFabric ? "" : Template(ParentKind(kind)), kind, id);
}

absl::Status CheckSegments(std::string_view field, Kind kind, std::string_view name,
                           bool wildcards) {
  const std::string form = Template(kind);
  const std::vector<std::string_view> wanted = Split(form);
  const std::vector<std::string_view> given = Split(name);
  bool fits = given.size() == wanted.size();
  for (size_t i = 0; fits && i < given.size(); i += 2) fits = given[i] == wanted[i];
  if (!fits) return BadField(field, text::Quote(name), " is not of the form ", form);
  for (size_t i = 1; i < given.size(); i += 2) {
    if (!wildcards || given[i] != kWildcard) WEFT_RETURN_IF_ERROR(CheckId(field, given[i]));
  }
  return absl::OkStatus();
}

std::string Fingerprint(std::string_view query) {
  return HexId(XXH3_64bits(query.data(), query.size()));
}

}  // namespace

std::string KindName(Kind kind) {
  constexpr const char* kNames[kKindCount] = {"fabric", "domain", "endpoint", "region", "transfer"};
  return kNames[static_cast<size_t>(kind)];
}

absl::Status CheckId(std::string_view field, std::string_view id) {
  if (text::IsId(id)) return absl::OkStatus();
  return BadField(field, text::Quote(id), " is not a valid id: use 1 to ", text::kMaxIdLength,
                  " letters, digits, '-', '_' or '.', starting with a letter or a digit");
}

absl::Status CheckName(std::string_view field, Kind kind, std::string_view name) {
  return CheckSegments(field, kind, name, /*wildcards=*/false);
}

absl::StatusOr<Kind> KindOfName(std::string_view name) {
  const std::vector<std::string_view> segments = Split(name);
  for (size_t i = 0; i < kKindCount && segments.size() >= 2; ++i) {
    const auto kind = static_cast<Kind>(i);
    if (segments[segments.size() - 2] != KindName(kind) + "s") continue;
    WEFT_RETURN_IF_ERROR(CheckName("name", kind, name));
    return kind;
  }
  return BadField("name", text::Quote(name), " names no kind of resource");
}

std::string ChildName(std::string_view parent, Kind kind, std::string_view id) {
  std::string name(parent);
  if (!name.empty()) name += '/';
  return name.append(KindName(kind)).append("s/").append(id);
}

std::string DomainName(std::string_view fabric, std::string_view domain) {
  return ChildName(ChildName("", Kind::kFabric, fabric), Kind::kDomain, domain);
}

std::string FullName(Kind kind, const ShortName& name) {
  return ChildName(DomainName(name.fabric, name.domain), kind, name.id);
}

std::string_view ParentName(std::string_view name) {
  const size_t slash = name.rfind('/', name.rfind('/') - 1);
  return name.substr(0, slash == std::string_view::npos ? 0 : slash);
}

ShortName Shorten(std::string_view name) {
  std::vector<std::string_view> segments = Split(name);
  segments.resize(6);
  return {std::string(segments[1]), std::string(segments[3]), std::string(segments[5])};
}

std::string Describe(std::string_view name) {
  const std::vector<std::string_view> segments = Split(name);
  const std::string_view collection = segments[segments.size() - 2];
  std::string words(collection.substr(0, collection.size() - 1));
  for (size_t i = 1; i < segments.size(); i += 2) {
    words.append(i == 1 ? " " : "/").append(segments[i]);
  }
  return words;
}

std::string HexId(uint64_t value) { return absl::StrCat(absl::Hex(value, absl::kZeroPad16)); }

FabricId FabricIdOf(std::string_view fabric) {
  return std::max<FabricId>(1, XXH3_64bits(fabric.data(), fabric.size()));
}

absl::StatusOr<ShortName> ParseShortName(std::string_view field, std::string_view text) {
  const std::vector<std::string_view> ids = Split(text);
  if (ids.size() != 3) {
    return BadField(field, text::Quote(text), " is not of the form FABRIC/DOMAIN/NAME");
  }
  for (const std::string_view id : ids) WEFT_RETURN_IF_ERROR(CheckId(field, id));
  return ShortName{std::string(ids[0]), std::string(ids[1]), std::string(ids[2])};
}

absl::StatusOr<RegionLocation> ParseRegionLocation(std::string_view field, std::string_view text) {
  const std::vector<std::string_view> segments = Split(text);
  if (segments.size() != 3 && segments.size() != 4) {
    return BadField(field, text::Quote(text), " is not of the form F/D/R or HOST:PORT/F/D/R");
  }
  RegionLocation location;
  if (segments.size() == 4) {
    const absl::StatusOr<text::HostPort> gateway = text::ParseHostPort(segments[0]);
    if (!gateway.ok()) return BadField(field, gateway.status().message());
    location.gateway = gateway->ToString();
    text.remove_prefix(segments[0].size() + 1);
  }
  WEFT_ASSIGN_OR_RETURN(location.region, ParseShortName(field, text));
  return location;
}

absl::StatusOr<NamePattern> NamePattern::Parse(std::string_view field, Kind kind,
                                               std::string_view text) {
  WEFT_RETURN_IF_ERROR(CheckSegments(field, kind, text, /*wildcards=*/true));
  NamePattern pattern;
  for (const std::string_view segment : Split(text)) pattern.segments_.emplace_back(segment);
  // No id starts with '-', so this finds only wildcards.
  const size_t wildcard = text.find("/-");
  pattern.prefix_ = wildcard == std::string_view::npos ? text : text.substr(0, wildcard + 1);
  return pattern;
}

absl::StatusOr<NamePattern> NamePattern::ForChildren(Kind kind, std::string_view parent) {
  if (kind != Kind::kFabric) {
    WEFT_RETURN_IF_ERROR(CheckSegments("parent", ParentKind(kind), parent, /*wildcards=*/true));
  }
  return Parse("parent", kind, ChildName(parent, kind, kWildcard));
}

bool NamePattern::Matches(std::string_view name) const {
  return std::ranges::equal(segments_, Split(name), [](std::string_view a, std::string_view b) {
    return a == kWildcard || a == b;
  });
}

std::string_view NamePattern::fixed_ancestor() const { return ParentName(prefix_); }

std::string MakePageToken(std::string_view query, std::string_view last_name) {
  return absl::WebSafeBase64Escape(Fingerprint(query).append(last_name));
}

absl::StatusOr<std::string> ReadPageToken(std::string_view query, std::string_view token) {
  std::string decoded;
  if (token.empty()) return decoded;
  const std::string fingerprint = Fingerprint(query);
  if (!absl::WebSafeBase64Unescape(std::string(token), &decoded) ||
      !decoded.starts_with(fingerprint)) {
    return BadField("page_token", "pass the previous page's next_page_token, ",
                    "with the same parent and filter");
  }
  return decoded.substr(fingerprint.size());
}

absl::StatusOr<size_t> ReadPageSize(int32_t page_size) {
  if (page_size < 0) return BadField("page_size", "use 0 for the default, or a positive number");
  return page_size == 0 ? kDefaultPageSize : std::min<size_t>(page_size, kMaxPageSize);
}

}  // namespace weft::resources
