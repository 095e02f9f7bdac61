#include "service/reconciler/revision.h"

#include <xxhash.h>

#include <algorithm>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "service/manifest/plan.h"
#include "service/text/emit.h"

namespace weft::reconciler {

Revision::Revision(std::vector<ctl::Declaration> declarations)
    : declarations_(std::move(declarations)) {
  std::ranges::sort(declarations_, {}, [](const ctl::Declaration& each) {
    return std::tie(each.name.kind->depth, each.name.kind->type, each.name.ids);
  });
  std::vector<ctl::Tree> trees;
  std::string without_secrets;
  for (ctl::Declaration& each : declarations_) {
    const std::string name = each.name.Full();
    indexes_[name] = trees.size();
    fault_.Update(each.fault);
    ctl::SetString(*each.resource, "name", name);
    trees.push_back(ctl::ResourceTree(*each.name.kind, *each.resource, ctl::Style::kData));
    absl::StrAppend(&without_secrets, name, "\n");
    for (const auto& [path, value] : ctl::Flatten(*each.name.kind, *each.resource)) {
      absl::StrAppend(&without_secrets, " ", path, " ", value.size(), " ", value, "\n");
    }
  }
  const uint64_t hash = XXH3_64bits(without_secrets.data(), without_secrets.size());
  digest_ = absl::StrCat(absl::Hex(hash, absl::kZeroPad16));
  text_ = "---\n" + text::EmitYaml(ctl::ListOf(std::move(trees)));
}

const ctl::Declaration* Revision::Find(const std::string& full_name) const {
  const auto found = indexes_.find(full_name);
  return found == indexes_.end() ? nullptr : &declarations_[found->second];
}

bool Revision::operator==(const Revision& other) const {
  const auto rest = [](const ctl::Declaration& each) {
    return std::tie(each.place, each.secret_file, each.fault, each.unknown);
  };
  return text_ == other.text_ &&
         std::ranges::equal(declarations_, other.declarations_, {}, rest, rest);
}

Revisions SplitByFabric(std::vector<ctl::Declaration> declarations) {
  std::map<std::string, std::vector<ctl::Declaration>> groups;
  for (ctl::Declaration& each : declarations) {
    groups[each.name.ids.front()].push_back(std::move(each));
  }
  Revisions revisions;
  for (auto& [fabric, group] : groups) {
    revisions[fabric] = std::make_shared<const Revision>(std::move(group));
  }
  return revisions;
}

Revision Join(const Revisions& revisions) {
  std::vector<ctl::Declaration> all;
  for (const auto& [fabric, revision] : revisions) {
    for (const ctl::Declaration& each : revision->declarations()) all.push_back(each.Copy());
  }
  return Revision(std::move(all));
}

}  // namespace weft::reconciler
