#include "dataplane/gateway/bulk/list_budget.h"

#include <algorithm>

namespace weft::gateway {

std::array<ListBudget::Account, 3> ListBudget::AccountsOf(const Holder& holder) {
  return {Account(0, holder.fabric, nullptr, 0), Account(1, holder.fabric, holder.group, 0),
          Account(2, holder.fabric, holder.group, holder.member)};
}

uint64_t ListBudget::HeldIn(const Account& account) const {
  const auto found = held_.find(account);
  return found == held_.end() ? 0 : found->second;
}

bool ListBudget::TryTake(const Holder& holder, uint64_t bytes) {
  const auto accounts = AccountsOf(holder);
  const uint64_t of_group = HeldIn(accounts[1]);
  const uint64_t of_member = HeldIn(accounts[2]);
  const uint64_t for_group = (kBytesOfFabric - (HeldIn(accounts[0]) - of_group)) / 2;
  const uint64_t for_member = (for_group - std::min(for_group, of_group - of_member)) / 2;
  if (of_member + bytes > for_member) return false;
  for (const Account& account : accounts) held_[account] += bytes;
  return true;
}

void ListBudget::GiveBack(const Holder& holder, uint64_t bytes) {
  for (const Account& account : AccountsOf(holder)) {
    if ((held_[account] -= bytes) == 0) held_.erase(account);
  }
}

}  // namespace weft::gateway
