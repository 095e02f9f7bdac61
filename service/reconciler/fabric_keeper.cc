#include "service/reconciler/fabric_keeper.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "dataplane/base/check.h"
#include "service/reconciler/admission.h"
#include "service/text/quote.h"

namespace weft::reconciler {
namespace {

using ctl::AbsentSecret;
using ctl::Declaration;
using ctl::Step;

// Hands the regions that are to be made to `regions`, once the other steps have succeeded. Returns
// true if there were none.
absl::StatusOr<bool> ExecuteAndQueue(ManagedResources& managed, RegionMaker& regions,
                                     std::vector<Step>& steps) {
  const auto slow = std::stable_partition(steps.begin(), steps.end(), [](const Step& step) {
    return !step.creates() || step.name().kind != &ctl::RegionKind();
  });
  WEFT_RETURN_IF_ERROR(Execute(managed, {steps.begin(), slow}));
  for (auto step = slow; step != steps.end(); ++step) regions.Add(*step->wanted);
  return slow == steps.end();
}

// Programs hear this before they have shown a token, so it names nothing that the fabric holds.
std::string ForStrangers(const absl::Status& fault, const std::string& fabric) {
  std::vector<std::string> words =
      absl::StrSplit(text::WithoutQuotedText(absl::StrCat(fault.message())), ' ');
  for (std::string& word : words) {
    if (word.starts_with(fabric + "/") || word.starts_with("fabrics/" + fabric + "/")) {
      word = word.ends_with(':') ? "...:" : "...";
    }
  }
  return text::Printable(absl::StrJoin(words, " "));
}

// Returns whether the existing domain may refuse somebody whom `wanted` would admit.
bool MayAdmitTooFew(const Declaration& wanted, const Declaration* applied) {
  if (!wanted.Knows("token") || !wanted.Knows("user_ids") || applied == nullptr) return true;
  const auto& ids = dynamic_cast<const v1::Domain&>(*wanted.resource).user_ids();
  const auto& before = dynamic_cast<const v1::Domain&>(*applied->resource).user_ids();
  return std::ranges::any_of(ids, [&](uint32_t id) { return std::ranges::count(before, id) == 0; });
}

}  // namespace

void FabricKeeper::Want(const RevisionPtr& wanted) {
  if (wanted_ == wanted || (wanted_ != nullptr && *wanted_ == *wanted)) return;
  wanted_ = wanted;
  regions_.Cancel(fabric_);
  admitted_at_ = applied_at_ = std::nullopt;
  apply_failure_ = absl::OkStatus();
  apply_backoff_ = prune_backoff_ = {};
}

void FabricKeeper::Admit() {
  if (wanted_ == nullptr) return;
  ManagedResources::Stamps stamps = managed_.StampsOf(fabric_);
  if (admit_failure_.ok() && stamps == admitted_at_) return;
  admitted_at_ = std::move(stamps);
  admit_failure_ = std::exchange(just_started_, false) ? NoticeHandOver(managed_, fabric_, *wanted_)
                                                       : absl::OkStatus();
  const absl::StatusOr<bool> replaced = MakeWayForNewTenant(managed_, fabric_, *wanted_);
  if (replaced.value_or(false)) applied_ = nullptr;
  admit_failure_.Update(replaced.status());
  admit_failure_.Update(FollowAdmission(managed_, fabric_, *wanted_));
}

void FabricKeeper::Apply() {
  if (wanted_ == nullptr) return;
  const std::optional<absl::Status> made = regions_.TakeOutcome(fabric_);
  if (!made) return;
  if (!made->ok()) {
    apply_failure_ = *made;
    apply_backoff_.NoteFailure();
  }
  if (wanted_->fault().ok() && admit_failure_.ok() && apply_backoff_.due() &&
      managed_.StampsOf(fabric_) != applied_at_) {
    apply_failure_ = ApplyWanted();
  }
  if (!std::exchange(restored_, true) && !fault().ok()) RestoreMissing();
}

// Deletions cannot be undone, so they are left until this has succeeded.
absl::Status FabricKeeper::ApplyWanted() {
  const std::vector<Declaration>& declarations = wanted_->declarations();
  WEFT_RETURN_IF_ERROR(CheckParentsStay(managed_.StampsOf(fabric_), *wanted_));
  // The fabric's owner can take a name through the API, which must not hold up the rest.
  WEFT_ASSIGN_OR_RETURN(
      std::vector<Step> steps,
      Plan(managed_, declarations, AbsentSecret::kCleared, ctl::TakenName::kLeftOut));
  const absl::StatusOr<bool> finished = ExecuteAndQueue(managed_, regions_, steps);
  if (!finished.ok()) apply_backoff_.NoteFailure();
  if (!finished.value_or(false)) return finished.status();
  applied_ = wanted_;
  apply_backoff_ = {};
  if (steps.size() < declarations.size()) {
    return Plan(managed_, declarations, AbsentSecret::kCleared).status();
  }
  applied_at_ = managed_.StampsOf(fabric_);
  return absl::OkStatus();
}

// The store may have lost what the last good manifests made, and the present ones cannot make it.
void FabricKeeper::RestoreMissing() {
  if (applied_ == nullptr) return;
  const std::string name = resources::ChildName("", resources::Kind::kFabric, fabric_);
  const Declaration* was = applied_->Find(name);
  const Declaration* is = wanted_->Find(name);
  if (was != nullptr && is != nullptr && is->Knows("secret") &&
      ctl::GetString(*is->resource, "secret") != ctl::GetString(*was->resource, "secret")) {
    return;  // The name may be another tenant's by now.
  }
  for (const Declaration& each : applied_->declarations()) {
    if (!wanted_->Declares(each.name.Full())) continue;
    auto steps = Plan(managed_, {&each, 1}, AbsentSecret::kCleared);
    // A failure here is not reported, because the fault that is already reported is the one to
    // mend.
    if (steps.ok() && steps->front().creates()) {
      ExecuteAndQueue(managed_, regions_, *steps).IgnoreError();
    }
  }
  Admit();
}

void FabricKeeper::Prune() {
  if (wanted_ == nullptr || applied_ == nullptr || !prune_backoff_.due()) return;
  ManagedResources::Stamps removed = managed_.StampsOf(fabric_);
  std::erase_if(removed, [&](const auto& each) {
    return wanted_->Declares(each.first) || applied_->Declares(each.first);
  });
  leftovers_ = reconciler::Prune(managed_, removed);
  if (!leftovers_.failure.ok()) prune_backoff_.NoteFailure();
}

absl::Status FabricKeeper::fault() const {
  absl::Status first = wanted_ == nullptr ? absl::OkStatus() : wanted_->fault();
  for (const absl::Status& each : {admit_failure_, apply_failure_, leftovers_.failure}) {
    first.Update(each);
  }
  return first;
}

void FabricKeeper::AddFaultForPrograms(std::map<std::string, std::string>& faults) const {
  const absl::Status cause = fault();
  if (cause.ok() || wanted_ == nullptr || wanted_->declarations().empty()) return;
  faults[resources::ChildName("", resources::Kind::kFabric, fabric_)] =
      ForStrangers(cause, fabric_);
  for (const Declaration& each : wanted_->declarations()) {
    if (each.name.kind != &ctl::DomainKind()) continue;
    const std::string name = each.name.Full();
    if (!admit_failure_.ok() || MayAdmitTooFew(each, applied_ ? applied_->Find(name) : nullptr)) {
      faults[name] = ForStrangers(each.fault.ok() ? cause : each.fault, fabric_);
    }
  }
}

}  // namespace weft::reconciler
