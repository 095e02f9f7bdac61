#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>

#include "service/text/emit.h"
#include "service/text/host_port.h"
#include "service/text/quantity.h"
#include "service/text/quote.h"
#include "service/text/yaml.h"

namespace weft::text {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using testing::HasSubstr;

template <typename T>
std::string ErrorOf(const absl::StatusOr<T>& result) {
  return result.ok() ? "" : result.status().ToString();
}

TEST(SizeTest, ReadsEverySpelling) {
  const std::map<std::string, uint64_t> cases = {{"0", 0},
                                                 {"4096", 4096},
                                                 {"010", 10},
                                                 {"12 bytes", 12},
                                                 {"1Gi", 1 << 30},
                                                 {"1GiB", 1 << 30},
                                                 {" 1 gib ", 1 << 30},
                                                 {"1.5GiB", 3 << 29},
                                                 {".5Ki", 512},
                                                 {"1.000", 1},
                                                 {"1G", 1000000000},
                                                 {"1GB", 1000000000},
                                                 {"1.001k", 1001},
                                                 {"7EiB", 7ULL << 60},
                                                 {"9223372036854775807", INT64_MAX}};
  for (const auto& [text, bytes] : cases) EXPECT_EQ(ParseSize(text).value_or(77), bytes) << text;
}

TEST(SizeTest, SaysWhatIsWrong) {
  const std::map<std::string, std::string> cases = {{"", "a number"},
                                                    {"GiB", "a number"},
                                                    {".", "a number"},
                                                    {"1 XB", "a number"},
                                                    {"1,5Gi", "a number"},
                                                    {"1 000", "a number"},
                                                    {"0x10", "a number"},
                                                    {"1e3", "a number"},
                                                    {"-1", "negative"},
                                                    {"1.5", "whole"},
                                                    {"0.1KiB", "whole"},
                                                    {"8EiB", "below 8EiB"},
                                                    {"18446744073709551617", "below 8EiB"},
                                                    {"99999999999999999999Ei", "below 8EiB"},
                                                    {std::string(60, '9'), "digits"}};
  for (const auto& [text, why] : cases)
    EXPECT_THAT(ErrorOf(ParseSize(text)), HasSubstr(why)) << text;
}

TEST(SizeTest, FormatsExactlyOrRounded) {
  const std::map<uint64_t, std::string> cases = {
      {0, "0"}, {4097, "4097"}, {4096, "4KiB"}, {3 << 29, "1536MiB"}, {5000000, "5MB"}};
  for (const auto& [bytes, text] : cases) {
    EXPECT_EQ(FormatSize(bytes), text);
    EXPECT_EQ(ParseSize(text).value(), bytes);
  }
  EXPECT_EQ(FormatApproximateSize(12), "12 B");
  EXPECT_EQ(FormatApproximateSize(3 << 29), "1.5 GiB");
  EXPECT_EQ(FormatApproximateSize((1 << 20) - 1), "1.0 MiB");
}

TEST(DurationTest, NeedsAUnitAndABound) {
  EXPECT_EQ(ParseDuration("2m30s").value(), 150s);
  EXPECT_EQ(ParseDuration("1.5 H").value(), 90min);
  EXPECT_EQ(ParseDuration("5 min").value(), 5min);
  EXPECT_EQ(ParseDuration("0").value(), 0s);
  EXPECT_EQ(FormatDuration(150s), "2m30s");
  for (const char* text : {"", "30", "-1s", "inf", "1 5s", "soon", "9999999999h"}) {
    EXPECT_THAT(ErrorOf(ParseDuration(text)), HasSubstr("not a duration")) << text;
  }
}

TEST(DurationTest, ReadsUnitsAsWholeWords) {
  const std::map<std::string, std::chrono::nanoseconds> cases = {
      {"120mins", 120min}, {"2 minutes 30 secs", 150s}, {"1hr", 1h},       {"3 Hours", 3h},
      {"250msec", 250ms},  {"200\u00b5s", 200us},       {"0.120s", 120ms}, {"5 seconds", 5s}};
  for (const auto& [text, length] : cases)
    EXPECT_EQ(ParseDuration(text).value_or(0s), length) << text;
  for (const char* text : {"5 m s", "5minsec", "5ss", "1m30", "1,5s", "1:30", "2 months", "s"}) {
    EXPECT_THAT(ErrorOf(ParseDuration(text)), HasSubstr("not a duration")) << text;
  }
  EXPECT_THAT(ErrorOf(ParseDuration("30")), HasSubstr("do you mean 30ms, 30s or 30m?"));
}

TEST(RateTest, TellsBitsFromBytesOrAsks) {
  for (const char* text : {"8Gb/s", "8 Gbps", "8gbps", "8Gbit", "8 GBit/s", "8000Mbit/sec", "1GB",
                           "1GB/s", "1GBps", "1000M", "1000mb", "1000000000"}) {
    EXPECT_EQ(ParseRate(text).value_or(0), 1'000'000'000U) << text;
  }
  for (const char* text : {"1Gi", "1 gib", "1GiB/s", "8Gibit/s"}) {
    EXPECT_EQ(ParseRate(text).value_or(0), 1U << 30) << text;
  }
  for (const char* text : {"25Gb", "25 Gb", "25G", "25gb", "25gb/s", "25GBPS"}) {
    EXPECT_THAT(ErrorOf(ParseRate(text)), HasSubstr("do you mean 25Gbit/s or 25GB/s?")) << text;
  }
  for (const char* text : {"", "fast", "-1GB", "1GB/min", "1bit", "25GbE", "1,5GB"}) {
    EXPECT_THAT(ErrorOf(ParseRate(text)), HasSubstr("not a rate")) << text;
  }
  EXPECT_EQ(ParseBytesPerSecond("25G").value(), 25'000'000'000U);
  EXPECT_THAT(ErrorOf(ParseBytesPerSecond("25Gb")), HasSubstr("bits or bytes"));
}

TEST(NumberListTest, AsksAboutACommaThatMayGroupDigits) {
  EXPECT_EQ(SplitNumbers("1000,0,100").value().size(), 3U);
  EXPECT_THAT(ErrorOf(SplitNumbers("1,000")), HasSubstr("one number or a list?"));
}

TEST(HostPortTest, ChecksTheForm) {
  for (const char* text : {"node-1.example:1", "10.0.0.1:65535", "[::1]:7470"}) {
    EXPECT_EQ(ParseHostPort(text).value().ToString(), text);
  }
  EXPECT_EQ(ParseHostPort("[::1]:7470").value().host, "::1");
  EXPECT_EQ(ParseHostPort("a:0", PortZero::kAllowed).value().port, 0);
  for (const char* text : {"", "a", "a:", ":1", "a:0", "a:65536", "a:-1", "a:1x", "::1:5", "[::1]",
                           "[a]:1", "10.1:5", "a b:1", "http://a:1", "unix:/a", "a/b:1"}) {
    EXPECT_THAT(ErrorOf(ParseHostPort(text)), HasSubstr("not HOST:PORT")) << text;
  }
}

TEST(QuoteTest, EscapesWhatCouldDriveATerminal) {
  EXPECT_EQ(Printable("caf\u00e9 \U0001f9f5"), "caf\u00e9 \U0001f9f5");
  EXPECT_EQ(Printable("a\n\x1b[2J\0"s), R"(a\n\x1b[2J\x00)");
  EXPECT_EQ(Printable("\xc2\x9b\xe2\x80\xa8"), "\\u009b\\u2028");
  EXPECT_EQ(Printable("\xff\xc0\x80\xed\xa0\x80\xe2"), R"(\xff\xc0\x80\xed\xa0\x80\xe2)");
  EXPECT_EQ(Quote(R"(a"\)"), R"("a\"\\")");
  EXPECT_LT(Quote(std::string(9999, 'a')).size(), 200U);
}

TEST(QuoteTest, WhatWasQuotedCanBeLeftOut) {
  EXPECT_EQ(WithoutQuotedText("a " + Quote(R"(b" \)") + " c " + Quote("d")), R"(a "..." c "...")");
}

TEST(QuoteTest, SuggestsOnlyWhatIsNear) {
  const std::vector<std::string> known = {"size", "labels"};
  EXPECT_EQ(Suggest("Lables", known), "did you mean \"labels\"?");
  EXPECT_EQ(Suggest("colour", known), "use one of size, labels");
}

std::string Flatten(const YamlNode& node) {
  std::string out = (node.key.empty() ? "" : node.key + "=") + node.text;
  for (const YamlNode& child : node.children) out += "(" + Flatten(child) + ")";
  return out;
}

TEST(YamlTest, HowAFileWasSavedMakesNoDifference) {
  for (const std::string& content :
       {"a: 1\nb: [x]"s, "\xef\xbb\xbf# note\r\na: 1 # note\r\nb:\r\n- x\r\n"s, "a: 1\rb: [x]\r"s,
        "---\n---\na: 1\nb: [x]\n...\n---\n# nothing\n"s, "{\n\t\"a\": 1,\n\t\"b\":[\"x\"]\n}"s,
        "---\n\xef\xbb\xbf"
        "a: 1\nb: [x]"s,
        "\xff\xfe"
        "a\0:\0 \0"
        "1\0\n\0b\0:\0 \0[\0x\0]\0"s}) {
    const auto documents = ParseYaml(content, "f");
    ASSERT_TRUE(documents.ok()) << documents.status();
    ASSERT_EQ(documents->size(), 1U) << content;
    EXPECT_EQ(Flatten(documents->front()), "(a=1)(b=(x))") << content;
  }
}

TEST(YamlTest, ReadsJsonCommentsAndSurrogatePairs) {
  const auto documents = ParseYaml(R"(// note: "one
    {"a": "\ud83e\uddf5 \\ud83e\\uddf5",
     // note
     "b": "x // y"})",
                                   "f");
  ASSERT_TRUE(documents.ok()) << documents.status();
  EXPECT_EQ(Flatten(documents->front()), "(a=\U0001f9f5 \\ud83e\\uddf5)(b=x // y)");
  EXPECT_EQ(documents->front().Find("b")->line, 4);
}

TEST(YamlTest, KeepsLinesAcrossDocuments) {
  const auto documents = ParseYaml("a: 1\r\n---\r\n\r\nb:\r\n  c: 2\r\n", "f").value();
  ASSERT_EQ(documents.size(), 2U);
  EXPECT_EQ(documents[1].Find("b")->line, 4);
  EXPECT_EQ(documents[1].Find("b")->Find("c")->line, 5);
}

TEST(YamlTest, ExpandsAliasesAndMerges) {
  const auto documents = ParseYaml("a: &m {x: 1, y: 2}\nb: {<<: *m, y: 3}", "f").value();
  EXPECT_EQ(Flatten(*documents[0].Find("b")), "b=(y=3)(x=1)");
}

TEST(YamlTest, ErrorsNameTheFileAndLine) {
  const std::map<std::string, std::string> cases = {
      {"a: 1\nb: 2\na: 3", "f:3: duplicate key \"a\": it is also on line 1"},
      {"a: 1\nb: ]\nc: 3", "f:2: "},
      {"a: 1\nb: caf\xe9", "f:2: this text is not UTF-8"},
      {"a: 1\nb: \"open\nc: 2\n", "f:4: a quote above this line is never closed"},
      {"[a]: 1", "f:1: a key must be text"},
      {"&a [*a]", "f:1: an alias cannot hold itself"},
      {",", "f:1: unexpected character"},
      {std::string(99, '[') + std::string(99, ']'), "f:1: nested more than"}};
  for (const auto& [content, error] : cases) {
    EXPECT_THAT(ErrorOf(ParseYaml(content, "f")), HasSubstr(error));
  }
}

TEST(YamlTest, AnUnclosedQuoteIsAnErrorInUtf16Too) {
  std::string little_endian = "\xff\xfe";
  std::string big_endian = "\xfe\xff";
  for (const char letter : "a: \"open\r\nb: 2\r\n"s) {
    little_endian += {letter, '\0'};
    big_endian += {'\0', letter};
  }
  for (const std::string& content : {little_endian, big_endian}) {
    EXPECT_THAT(ErrorOf(ParseYaml(content, "f")), HasSubstr("f:3: a quote above this line"));
  }
}

TEST(YamlTest, NamesWhatWasPastedIn) {
  const std::map<std::string, std::string> cases = {
      {"```yaml\na: 1\n```\n", "f:1: this is a Markdown code fence"},
      {"Try this:\n\n~~~\na: 1\n~~~\n", "f:3: this is a Markdown code fence"},
      {"a: 1\nb: 2\n```\n", "f:3: this is a Markdown code fence"},
      {"a: 1\nb:\u00a02\nc: 3\n", "f:2: this line has a no-break space"},
      {"a:\u00a01\nb: 2\n", "f:1: this line has a no-break space"},
      {"a:\n\u00a0\u00a0b: 2\n", "f:2: this line has a no-break space"},
      {"-\u00a0a: 1\n", "f:1: this line has a no-break space"},
      {"a: 1\nb: /x\u00a0# note\n", "f:2: this line has a no-break space"},
      {"a: 1\nb: \u201cx\u201d\n", "f:2: this line has a curly quote"},
      {"a: 1\nb: x\u200by\n", "f:2: this line has a zero-width space"},
      {"\u2013 a: 1\n", "f:1: this line has an en dash"}};
  for (const auto& [content, error] : cases) {
    EXPECT_THAT(ErrorOf(ParseYaml(content, "f")), HasSubstr(error)) << content;
  }
  EXPECT_THAT(ErrorOf(ParseSize("1\u00a0GiB")), HasSubstr("no-break space"));
  for (const char* prose :
       {"a: Bob\u2019s 5\u00a0km \u2013 far", "a: \"\u201cx\u200b\"", "a: 1 # \u200b"}) {
    EXPECT_EQ(ErrorOf(ParseYaml(prose, "f")), "");
  }
}

TEST(EmitTest, KeepsTheLayoutThatScriptsRead) {
  const YamlNode tree = ParseYaml(R"({a: [{b: "word", c: 1}], d: [], e: {}})", "f").value().at(0);
  EXPECT_EQ(EmitYaml(tree), "\"a\":\n  - \"b\": word\n    \"c\": 1\n\"d\": []\n\"e\": {}\n");
  EXPECT_EQ(EmitJsonLine(tree), R"({"a": [{"b": "word","c": 1}],"d": [],"e": {}})"
                                "\n");
  EXPECT_EQ(EmitIndentedJson(*tree.Find("a")),
            "[\n  {\n    \"b\": \"word\",\n    \"c\": 1\n  }\n]\n");
}

TEST(EmitTest, QuotesWhatAReaderCouldMisread) {
  const std::map<std::string, std::string> cases = {{"yes", R"("yes")"},
                                                    {"Null", R"("Null")"},
                                                    {"1e3", R"("1e3")"},
                                                    {"\\n\n\x7f", R"("\\n\u000a\u007f")"},
                                                    {"\xe2\x80\xa8", "\"\\u2028\""},
                                                    {"\xef\xbf\xbf", "\"\xef\xbf\xbf\""}};
  for (const auto& [value, printed] : cases) {
    const YamlNode node{.type = YamlNode::Type::kScalar, .text = value, .is_string = true};
    EXPECT_EQ(EmitYaml(node), printed + "\n");
    EXPECT_EQ(EmitJsonLine(node), printed + "\n");
  }
}

TEST(YamlTest, BoundsWhatItReads) {
  std::string content = "k0: &k0 [a, a]\n";
  for (int i = 1; i < 28; ++i) {
    const std::string name = "k" + std::to_string(i);
    const std::string last = "*k" + std::to_string(i - 1);
    content.append(name).append(": &").append(name).append(" [").append(last).append(", ");
    content.append(last).append("]\n");
  }
  EXPECT_THAT(ErrorOf(ParseYaml(content, "f")), HasSubstr("too much content"));
  EXPECT_THAT(ErrorOf(LoadYamlFile("/dev/zero")), HasSubstr("larger than the limit"));
  EXPECT_THAT(ErrorOf(LoadYamlFile("/")), HasSubstr("Is a directory"));
}

}  // namespace
}  // namespace weft::text
