// create, get, list, describe, update, label, delete and watch.
#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "dataplane/base/check.h"
#include "service/text/quantity.h"
#include "service/text/quote.h"
#include "service/weftctl/commands.h"
#include "service/weftctl/inputs.h"
#include "service/weftctl/resource_client.h"
#include "service/weftctl/storage.h"

namespace weft::ctl {
namespace {

Effect EffectOf(const Options& options) {
  return options.dry_run ? Effect::kValidateOnly : Effect::kReal;
}

std::string Outcome(const ResourceName& name, const char* what, const Options& options) {
  return absl::StrCat(name.Described(), " ", what, options.dry_run ? " (dry run)" : "");
}

absl::StatusOr<ResourceName> NamedResource(const Options& options,
                                           std::span<const ResourceKind* const> kinds,
                                           std::vector<std::string> other_words = {}) {
  WEFT_ASSIGN_OR_RETURN(const ResourceKind* kind,
                        FindKind(options.kind, kinds, std::move(other_words)));
  return ParseName(*kind, options.name);
}

absl::Status ReadSetting(const ResourceKind& kind, const Setting& setting, std::string value,
                         Inputs& inputs, Message& resource) {
  // A secret comes from a file because other users can read a process's arguments.
  if (setting.path == kind.secret_path) {
    WEFT_ASSIGN_OR_RETURN(value, inputs.Secret(value));
  }
  // Unlike the field's name, the flag's does not say that it counts bytes.
  if (setting.value_name == "RATE") WEFT_RETURN_IF_ERROR(text::ParseRate(value).status());
  return SetPathFromText(resource, setting.path, value);
}

std::vector<Column> ColumnsOf(const ResourceKind& kind) {
  static const std::map<const ResourceKind*, std::vector<Column>> of_kind = {
      {&FabricKind(),
       {{"TRANSPORTS", "transport_policy"},
        {"ENDPOINTS", "usage.endpoints"},
        {"REGIONS", "usage.regions"},
        {"MEMORY", "usage.registered_bytes"},
        {"CHANNELS", "usage.channel_bytes"},
        {"WEIGHT", "weight"}}},
      {&DomainKind(),
       {{"ENDPOINTS", "usage.endpoints"},
        {"REGIONS", "usage.regions"},
        {"MEMORY", "usage.registered_bytes"},
        {"CHANNELS", "usage.channel_bytes"},
        {"WEIGHT", "weight"},
        {"CLOSED", "closed"}}},
      {&EndpointKind(),
       {{"STATE", "state"},
        {"CAPABILITIES", "capabilities"},
        {"EPHEMERAL", "ephemeral"},
        {"NAMESPACE", "pod.namespace"},
        {"POD", "pod.name"}}},
      {&RegionKind(),
       {{"SIZE", "size_bytes"},
        {"STATE", "state"},
        {"RETAIN", "retain"},
        {"EPHEMERAL", "ephemeral"}}},
      {&TransferKind(),
       {{"SOURCE", "source"},
        {"DESTINATION", "destination"},
        {"STATE", "state"},
        {"COPIED", "transferred_bytes"},
        {"SIZE", "total_bytes"},
        {"TRANSPORT", "transport"}}}};
  std::vector<Column> columns = of_kind.at(&kind);
  columns.insert(columns.begin(), {"NAME", "name"});
  columns.insert(columns.end(), {{"AGE", "create_time"}, {"LABELS", "labels"}});
  return columns;
}

std::vector<Tree> TreesOf(const ResourceKind& kind, std::span<const MessagePtr> resources,
                          Style style) {
  std::vector<Tree> trees;
  for (const MessagePtr& resource : resources)
    trees.push_back(ResourceTree(kind, *resource, style));
  return trees;
}

absl::Status ShowResources(const ResourceKind& kind, std::span<const MessagePtr> resources,
                           const Options& options) {
  Output& output = *options.output;
  if (options.wants_data()) return output.Document(ListOf(TreesOf(kind, resources, Style::kData)));
  if (options.format == Format::kTable) {
    return output.Rows(ColumnsOf(kind), TreesOf(kind, resources, Style::kRounded));
  }
  std::string names;
  for (const MessagePtr& resource : resources) {
    names += text::Printable(Shorten(GetString(*resource, "name"))) + "\n";
  }
  return output.Text(names);
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ReadSettings(const ResourceKind& kind,
                                                      const Options& options, Message& resource) {
  std::vector<std::string> paths;
  for (const auto& [flag, value] : options.settings) {
    const auto setting = std::ranges::find(kind.settings, flag, &Setting::flag);
    if (setting == kind.settings.end()) {
      return absl::InvalidArgumentError(absl::StrCat(flag, " does not apply to ", kind.plural));
    }
    const absl::Status status = ReadSetting(kind, *setting, value, *options.inputs, resource);
    if (!status.ok()) return Annotate(flag + ": ", status);
    paths.push_back(setting->path);
  }
  std::set<std::string> keys;
  for (const std::string& label : options.labels) {
    const size_t equals = label.find('=');
    const bool removes = equals == std::string::npos && label.ends_with('-');
    const std::string key = label.substr(0, removes ? label.size() - 1 : equals);
    if (key.empty() || key == label || !text::IsUtf8(label)) {
      return absl::InvalidArgumentError(
          absl::StrCat("invalid label ", text::Quote(label),
                       ": write KEY=VALUE in UTF-8, or KEY- to remove it"));
    }
    if (!keys.insert(key).second) {
      return absl::InvalidArgumentError("the label " + text::Quote(key) + " is given twice");
    }
    if (!removes) AddLabel(resource, key, label.substr(equals + 1));
    paths.push_back("labels." + key);
  }
  return paths;
}

absl::Status CheckFormat(const char* command, const Options& options) {
  if (options.format != Format::kName) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("--output: ", command, " prints table, json or yaml"));
}

absl::Status Report(const ResourceKind& kind, const Message& resource, const std::string& sentence,
                    const Options& options) {
  if (options.wants_data()) {
    return options.output->Document(ResourceTree(kind, resource, Style::kData));
  }
  const bool only_name = options.format == Format::kName;
  return options.output->Text(
      text::Printable(only_name ? Shorten(GetString(resource, "name")) : sentence) + "\n");
}

absl::Status Create(GatewayClient& gateway, const Options& options) {
  WEFT_ASSIGN_OR_RETURN(const ResourceName name, NamedResource(options, ProvisionedKinds()));
  const MessagePtr wanted = NewMessage(name.kind->type);
  WEFT_RETURN_IF_ERROR(ReadSettings(*name.kind, options, *wanted).status());
  if (name.kind == &RegionKind() && !options.settings.contains("--size")) {
    return absl::InvalidArgumentError("a region needs a size, such as --size 1GiB");
  }
  WEFT_ASSIGN_OR_RETURN(const MessagePtr made,
                        CreateResource(gateway, name, *wanted, EffectOf(options)));
  return Report(*name.kind, *made, Outcome(name, "created", options), options);
}

absl::Status Get(GatewayClient& gateway, const Options& options) {
  if (IsNodeWord(options.kind) || options.name.empty()) return List(gateway, options);
  WEFT_ASSIGN_OR_RETURN(const ResourceName name, NamedResource(options, AllKinds(), NodeWords()));
  WEFT_ASSIGN_OR_RETURN(const MessagePtr resource, GetResource(gateway, name));
  if (options.wants_data()) return Report(*name.kind, *resource, "", options);
  return ShowResources(*name.kind, {&resource, 1}, options);
}

absl::Status List(GatewayClient& gateway, const Options& options) {
  if (options.kind == kSetAsideWord) return ListSetAside(gateway, options);
  if (IsNodeWord(options.kind)) return ShowNode(gateway, options);
  WEFT_ASSIGN_OR_RETURN(const ResourceKind* kind, FindKind(options.kind, AllKinds(), NodeWords()));
  WEFT_ASSIGN_OR_RETURN(const ResourceName pattern, ParsePattern(*kind, options.name));
  if (pattern.ids.back() != "-") {
    return absl::InvalidArgumentError(
        absl::StrCat(text::Quote(options.name), " is not a parent of ", kind->plural, ": for one ",
                     kind->singular, ", use `weftctl get`"));
  }
  WEFT_ASSIGN_OR_RETURN(const auto resources, ListResources(gateway, pattern, options.selector));
  return ShowResources(*kind, resources, options);
}

absl::Status Describe(GatewayClient& gateway, const Options& options) {
  if (options.format != Format::kTable) return Get(gateway, options);
  if (IsNodeWord(options.kind)) return DescribeNode(gateway, options);
  WEFT_ASSIGN_OR_RETURN(const ResourceName name, NamedResource(options, AllKinds(), NodeWords()));
  WEFT_ASSIGN_OR_RETURN(const MessagePtr resource, GetResource(gateway, name));
  std::string out =
      FormatDocument(ResourceTree(*name.kind, *resource, Style::kExact), Format::kYaml);
  for (const ResourceKind* kind : AllKinds()) {
    if (kind->depth <= name.kind->depth) continue;
    WEFT_ASSIGN_OR_RETURN(const ResourceName pattern, ParsePattern(*kind, name.Full()));
    WEFT_ASSIGN_OR_RETURN(const auto children, ListResources(gateway, pattern, ""));
    if (children.empty()) continue;
    absl::StrAppend(&out, "\n", kind->type, "s:\n",
                    FormatTable(ColumnsOf(*kind), TreesOf(*kind, children, Style::kRounded)));
  }
  return options.output->Text(out);
}

absl::Status Update(GatewayClient& gateway, const Options& options) {
  WEFT_ASSIGN_OR_RETURN(const ResourceName name, NamedResource(options, AllKinds()));
  const MessagePtr wanted = NewMessage(name.kind->type);
  WEFT_ASSIGN_OR_RETURN(const auto paths, ReadSettings(*name.kind, options, *wanted));
  if (paths.empty()) {
    return absl::InvalidArgumentError("nothing to update: give a setting or a --label");
  }
  WEFT_ASSIGN_OR_RETURN(const MessagePtr updated, UpdateResource(gateway, name, *wanted, paths,
                                                                 options.etag, EffectOf(options)));
  return Report(*name.kind, *updated, Outcome(name, "updated", options), options);
}

absl::Status Delete(GatewayClient& gateway, const Options& options) {
  WEFT_ASSIGN_OR_RETURN(const ResourceName name, NamedResource(options, AllKinds()));
  WEFT_RETURN_IF_ERROR(DeleteResource(
      gateway, name, {options.force, options.ignore_missing, options.etag, EffectOf(options)}));
  if (options.format == Format::kName) return options.output->Text(name.Short() + "\n");
  if (!options.wants_data()) return options.output->Text(Outcome(name, "deleted", options) + "\n");
  const Tree result = MapOf({StringEntry("kind", name.kind->type), StringEntry("name", name.Full()),
                             StringEntry("result", "deleted")});
  return options.output->Document(result);
}

absl::Status Watch(GatewayClient& gateway, const Options& options) {
  WEFT_ASSIGN_OR_RETURN(const ResourceKind* kind, FindKind(options.kind, AllKinds()));
  WEFT_ASSIGN_OR_RETURN(const ResourceName pattern, ParsePattern(*kind, options.name));
  std::vector<Column> columns = ColumnsOf(*kind);
  columns.insert(columns.begin(), {"CHANGE", "change"});
  std::vector<Tree> rows;

  const std::unique_ptr<ClientCall> stream = WatchResources(gateway, pattern, options.selector);
  const MessagePtr event = NewMessage("Watch" + kind->type + "sResponse");
  while (stream->Read(*event)) {
    stream->set_until(Until::kInterrupt);  // Silence is normal from here on.
    const std::string change = TextAt(ToTree(*event, Style::kData), "type");
    const bool has_resource = change != "synced";
    const Style style = options.wants_data() ? Style::kData : Style::kRounded;
    Tree record =
        has_resource ? ResourceTree(*kind, GetMessage(*event, kind->singular), style) : MapOf({});
    record.children.insert(record.children.begin(), StringEntry("change", change));
    if (options.wants_data()) {
      WEFT_RETURN_IF_ERROR(options.output->Record(record));
    } else if (options.format == Format::kName) {
      if (!has_resource) continue;
      WEFT_RETURN_IF_ERROR(options.output->Text(text::Printable(TextAt(record, "name")) + "\n"));
    } else {
      if (has_resource) rows.push_back(std::move(record));
      // What was there at the start is held back, to be aligned as one block.
      if (change == "existing") continue;
      WEFT_RETURN_IF_ERROR(options.output->MoreRows(columns, std::exchange(rows, {})));
    }
  }
  return stream->Finish();
}

}  // namespace weft::ctl
