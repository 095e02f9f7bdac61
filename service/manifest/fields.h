// Converts between the API's messages and text, by reflection. A field whose name ends in "_bytes"
// is a size, and the enum value ACCESS_READ_WRITE is spelt "read-write".
#pragma once

#include <google/protobuf/message.h>

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "service/manifest/kinds.h"
#include "service/manifest/tree.h"

namespace weft::ctl {

using Message = google::protobuf::Message;
using MessagePtr = std::unique_ptr<Message>;
using Field = google::protobuf::FieldDescriptor;

// Makes an empty message of a type in the package weft.v1.
MessagePtr NewMessage(const std::string& type);
MessagePtr Clone(const Message& message);

// These take the name of a field that must exist.
const Field& FieldOf(const Message& message, const std::string& name);
std::string GetString(const Message& message, const std::string& name);
void SetString(Message& message, const std::string& name, const std::string& value);
void SetBool(Message& message, const std::string& name, bool value);
const Message& GetMessage(const Message& message, const std::string& name);
Message& MutableMessage(Message& message, const std::string& name);

// Sets a field from what a person wrote. For a repeated field, adds each item of "a,b".
absl::Status SetFromText(Message& message, const Field& field, const std::string& text);
// Does what SetFromText does, for a path such as "quota.max_endpoints".
absl::Status SetPathFromText(Message& message, const std::string& path, const std::string& text);
void AddLabel(Message& resource, const std::string& key, const std::string& value);

enum class Style : uint8_t {
  kData,     // Programs read this style: 1073741824.
  kExact,    // This style is for people, and loses nothing: 1GiB.
  kRounded,  // Tables use 1.0 GiB, ages in place of times, and short names.
};

// Leaves out empty strings and the messages and enums that are not set.
Tree ToTree(const Message& message, Style style);
// The tree starts with a "kind", so that it can be applied as a manifest.
Tree ResourceTree(const ResourceKind& kind, const Message& resource, Style style);

}  // namespace weft::ctl
