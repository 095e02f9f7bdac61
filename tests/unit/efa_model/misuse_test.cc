// What the model refuses, and what makes it abort. The real libraries make their own checks.

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <future>

#include "tests/unit/efa_model/rig.h"

namespace weft::efa_model {
namespace {

using Refuses = EfaModelTest;
using Attributes = ibv_qp_init_attr_ex;

int CreationError(const End& end, const std::function<void(Attributes&)>& change,
                  ibv_qp_type type = IBV_QPT_DRIVER) {
  Attributes attributes = end.Attributes(type);
  change(attributes);
  return ErrorOf(end.Create(attributes));
}

int CqError(const End& end, ibv_cq_init_attr_ex attributes, efadv_cq_init_attr efa = {}) {
  return ErrorOf(efadv_create_cq(end.context, &attributes, &efa, sizeof efa));
}

TEST_F(Refuses, ReadsOnAnInstanceWithoutThem) {
  const auto with_reads = [](Attributes& q) { q.send_ops_flags |= IBV_QP_EX_WITH_RDMA_READ; };
  EXPECT_EQ(CreationError(NewEnd({{"INSTANCE", "p4d"}}), with_reads), 0);
  EXPECT_EQ(CreationError(NewEnd({{"INSTANCE", "c5n"}, {"RDMA", "none"}}), with_reads), EOPNOTSUPP);
}

TEST_F(Refuses, SizesAboveTheLimits) {
  End& a = NewEnd();
  const auto error = [&](ibv_qp_cap cap) {
    return CreationError(a, [&](auto& q) { q.cap = cap; });
  };
  EXPECT_EQ(error({4096, 32768, 2, 1, 32}), 0);
  EXPECT_EQ(error({1, 8192, 1, 3, 0}), 0);
  EXPECT_EQ(error({1, 16384, 1, 3, 0}), EINVAL) << "each range takes an entry of the ring";
  EXPECT_EQ(error({4097, 1, 1, 1, 0}), EINVAL);
  EXPECT_EQ(error({1, 32769, 1, 1, 0}), EINVAL);
  EXPECT_EQ(error({1, 1, 3, 1, 0}), EINVAL);
  EXPECT_EQ(error({1, 1, 1, 4, 0}), EINVAL);
  EXPECT_EQ(error({1, 1, 1, 1, 33}), EINVAL);
  EXPECT_EQ(CqError(a, {.cqe = kMaxCqEntries + 1}), EINVAL);
}

TEST_F(Refuses, MoreObjectsThanTheDeviceHas) {
  End& a =
      NewEnd({{"MAX_QP", "1"}, {"MAX_CQ", "1"}, {"MAX_MR", "1"}, {"MAX_AH", "1"}, {"MAX_PD", "1"}});
  a.Meet(a);
  EXPECT_EQ(ErrorOf(a.Create(a.Attributes())), ENOMEM);
  EXPECT_EQ(CqError(a, {.cqe = 1}), ENOMEM);
  EXPECT_EQ(ErrorOf(a.Register(0)), ENOMEM);
  EXPECT_EQ(ErrorOf(a.AhFor(a.gid)), ENOMEM);
  EXPECT_EQ(ErrorOf(ibv_alloc_pd(a.context)), ENOMEM);
  ibv_destroy_ah(a.to.ah);
  EXPECT_EQ(ErrorOf(a.AhFor(a.gid)), 0);
}

TEST_F(Refuses, AttributesThatEfaLacksAndPrivilegedQkeys) {
  End& a = NewEnd();
  ibv_qp* qp = a.Create(a.Attributes());
  EXPECT_EQ(Modify(qp, IBV_QPS_INIT, kToInit | IBV_QP_ACCESS_FLAGS), EOPNOTSUPP);
  EXPECT_EQ(Modify(qp, IBV_QPS_INIT, kToInit, {.port_num = 2}), EINVAL);
  EXPECT_EQ(Modify(qp, IBV_QPS_INIT, kToInit, {.pkey_index = 1, .port_num = 1}), EOPNOTSUPP);
  EXPECT_EQ(Modify(qp, IBV_QPS_INIT, kToInit, {.qkey = 1U << 31, .port_num = 1}), EPERM);
}

TEST_F(Refuses, WrongTransitions) {
  End& a = NewEnd();
  ibv_qp* ud = a.Create(a.Attributes(IBV_QPT_UD));
  EXPECT_EQ(Modify(ud, IBV_QPS_RTR), EINVAL);
  EXPECT_EQ(Modify(ud, IBV_QPS_ERR), EINVAL);
  EXPECT_EQ(Modify(ud, IBV_QPS_INIT, kToInit & ~IBV_QP_QKEY), EINVAL);
  EXPECT_EQ(Modify(ud, IBV_QPS_INIT, kToInit | IBV_QP_SQ_PSN), EINVAL);
  EXPECT_EQ(Modify(ud, IBV_QPS_INIT, kToInit), 0);
  EXPECT_EQ(Modify(ud, IBV_QPS_RTR), 0);
  EXPECT_EQ(Modify(ud, IBV_QPS_RTS, kToRts | IBV_QP_RNR_RETRY), EINVAL);
  EXPECT_EQ(Modify(a.qp, IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_RNR_RETRY), EINVAL);
}

TEST_F(Refuses, CqFeaturesThatItLacks) {
  End& a = NewEnd({{"CQ_EVENTS", "0"}, {"SOURCE_GID", "0"}});
  EXPECT_EQ(CqError(a, {.cqe = 1, .wc_flags = IBV_WC_STANDARD_FLAGS}), 0);
  EXPECT_EQ(CqError(a, {.cqe = 1}, {.wc_flags = EFADV_WC_EX_WITH_SGID}), EOPNOTSUPP);
  EXPECT_EQ(CqError(a, {.cqe = 1, .channel = ibv_create_comp_channel(a.context)}), EOPNOTSUPP);
}

TEST_F(Refuses, Registrations) {
  End& a = NewEnd({{"RDMA", "none"},
                   {"MEMLOCK", std::to_string(kMemoryBytes + 4096)},
                   {"MAX_MR_SIZE", std::to_string(kMemoryBytes)}});
  EXPECT_EQ(ErrorOf(a.Register(IBV_ACCESS_REMOTE_READ, 1)), EOPNOTSUPP);
  EXPECT_EQ(ErrorOf(a.Register(IBV_ACCESS_ON_DEMAND, 1)), EOPNOTSUPP);
  EXPECT_EQ(ErrorOf(a.Register(IBV_ACCESS_REMOTE_WRITE, 1)), EINVAL);
  EXPECT_EQ(ErrorOf(a.Register(0, kMemoryBytes + 1)), EINVAL);
  EXPECT_EQ(ErrorOf(a.Register(0, 4097)), ENOMEM);
  EXPECT_EQ(ErrorOf(ibv_reg_mr(a.pd, AsPointer(4096), 1, 0)), EFAULT);
  EXPECT_EQ(ErrorOf(a.Register(IBV_ACCESS_RELAXED_ORDERING, 4096)), 0);
}

TEST_F(Refuses, MorePagesThanTheDeviceHoldsAndCountsHugeOnesOnce) {
  constexpr size_t kHugePage = 2 << 20;
  End& a = NewEnd({{"MAX_PAGES", std::to_string(kMemoryBytes / 4096 + 3)}});
  const std::unique_ptr<void, decltype(&free)> huge(aligned_alloc(kHugePage, kHugePage), free);
  EXPECT_EQ(ErrorOf(ibv_reg_mr(a.pd, huge.get(), kHugePage - 4096, 0)), ENOMEM);
  EXPECT_EQ(ErrorOf(ibv_reg_mr(a.pd, huge.get(), kHugePage, 0)), 0);
  EXPECT_EQ(ErrorOf(a.Register(0, 8193)), ENOMEM);
  EXPECT_EQ(ErrorOf(a.Register(0, 8192)), 0);
}

TEST_F(Refuses, ToWriteToAFileOnADisk) {
  End& a = NewEnd();
  const std::string path = "/var/tmp/weft-efa-" + std::to_string(getpid());
  const int fd = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  struct statfs file_system {};
  ASSERT_EQ(fstatfs(fd, &file_system) | ftruncate(fd, 4096), 0);
  void* const file = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  EXPECT_EQ(ErrorOf(ibv_reg_mr(a.pd, file, 4096, IBV_ACCESS_REMOTE_READ)), 0);
  EXPECT_EQ(ErrorOf(ibv_reg_mr(a.pd, file, 4096, IBV_ACCESS_LOCAL_WRITE)),
            file_system.f_type == TMPFS_MAGIC ? 0 : EFAULT);
  munmap(file, 4096);
  close(fd);
  unlink(path.c_str());
}

TEST_F(Refuses, CommandsBeyondAnAllowanceUntilItIsLifted) {
  End& a = NewEnd();
  const uint64_t before = Count(a, "commands");
  control.AllowCommands(a.rail.host, 1);
  auto two = std::async([&] { return a.Register(0) != nullptr && a.Register(0) != nullptr; });
  WaitUntil([&] { return Count(a, "disturbed_commands") > 0; });
  EXPECT_EQ(Count(a, "commands"), before + 1);
  control.AllowCommands(a.rail.host, std::nullopt);
  EXPECT_TRUE(two.get());
  EXPECT_EQ(Count(a, "registrations"), 3U);
}

TEST_F(Refuses, AhsForBadOrDistantGids) {
  End& a = NewEnd();
  EXPECT_EQ(ErrorOf(a.AhFor({})), EINVAL);
  EXPECT_EQ(ErrorOf(a.AhFor(NewEnd({{"ZONE", "1"}}).gid)), EINVAL);
}

TEST_F(Refuses, PostsUntilCompletionsArePolled) {
  auto [a, b] = NewPair();
  ibv_cq_ex* cq = b.UseExtendedCq({.cqe = kDepth});
  b.ReceiveBytes(kDepth);
  EXPECT_EQ(a.SendBytes(kDepth + 1), ENOMEM);
  EXPECT_EQ(a.SendBytes(kDepth), 0);
  WaitUntil([&, &a = a] { return Count(a, "send_wrs") == kDepth; });
  EXPECT_EQ(a.SendBytes(1), ENOMEM);
  a.Next();
  EXPECT_EQ(a.SendBytes(1), 0);

  ibv_poll_cq_attr none{};
  WaitUntil([&] { return ibv_start_poll(cq, &none) == 0; });
  EXPECT_EQ(b.Receive(b.Range(0, 1)), ENOMEM);
  ibv_end_poll(cq);
  EXPECT_EQ(b.Receive(b.Range(0, 1)), 0);
}

TEST_F(Refuses, OversizeRequestsOnlyAtCompletion) {
  auto [a, b] = NewPair({{"MAX_RDMA_SIZE", "65536"}});
  b.Receive(b.Range(0, 10000));
  EXPECT_EQ(a.Send(8929), 6U);
  EXPECT_EQ(a.Send(8928), 0U);
  EXPECT_EQ(a.Read(*b.mr, 65537), 6U);
  EXPECT_EQ(a.Read(*b.mr, 65536), 0U);
}

TEST_F(Refuses, BadKeys) {
  auto [a, b] = NewPair();
  for (End* end : {&a, &b}) {
    ibv_mr* dropped = end->Register(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
    const ibv_mr deregistered = *dropped;
    ibv_dereg_mr(dropped);
    ibv_mr unknown = *end->mr;
    std::swap(unknown.lkey, unknown.rkey);
    const int all = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ;
    const ibv_mr foreign = *ibv_reg_mr(ibv_alloc_pd(end->context), end->memory, 2, all);
    for (const ibv_mr& bad :
         {unknown, deregistered, foreign, *end->Register(all, 1), *end->Register(0)}) {
      ibv_sge local = a.Range(0, 2);
      if (end == &a) local.lkey = bad.lkey;
      EXPECT_EQ(a.Outcome(a.PostRead(local, end == &a ? *b.mr : bad)), end == &a ? 5U : 7U);
    }
  }
  EXPECT_EQ(a.Outcome(a.PostSend(a.Range(kMemoryBytes, 1))), 5U);
  EXPECT_EQ(a.Read(*b.mr, 1, UINT64_MAX), 7U);
  EXPECT_EQ(a.Read(*b.mr, 1, kMemoryBytes - 1), 0U);
}

TEST_F(Refuses, UnreadyDestinationsAndKeepsTheQpUsable) {
  auto [a, b] = NewPair();
  a.Use(a.Attributes(), 3);
  EXPECT_EQ(a.Send(), 10U);
  EXPECT_EQ(Count(a, "rnrs"), 4U);
  b.ReceiveBytes(1);
  EXPECT_EQ(a.Send(2), 11U);
  ++a.to.qpn;
  EXPECT_EQ(a.Send(), 9U);
  --a.to.qpn;
  ibv_destroy_ah(b.to.ah);
  EXPECT_EQ(a.Read(*b.mr), 14U);
  EXPECT_EQ(a.Send(), 0U);
}

TEST_F(Refuses, DeadAhsAndThoseOfAnotherDomain) {
  End& a = NewPair().first;
  a.SendBytes(1);
  ibv_destroy_ah(a.to.ah);
  EXPECT_EQ(a.Next().vendor_err, 1U);
  ibv_ah_attr attributes{.grh = {.dgid = a.gid}, .is_global = 1, .port_num = 1};
  a.to.ah = ibv_create_ah(ibv_alloc_pd(a.context), &attributes);
  EXPECT_EQ(a.Send(), 4U);
}

TEST_F(Refuses, ReadsBetweenTheFirstPartAndLaterOnes) {
  End& a = NewEnd({{"PART_ID", "0xefa0"}});
  End& b = NewEnd();
  a.Meet(b);
  b.Meet(a);
  EXPECT_EQ(a.Read(*b.mr), 18U);
  EXPECT_EQ(b.Read(*a.mr), 18U);
}

TEST_F(Refuses, DestroyingWhatIsInUse) {
  End& a = NewEnd();
  EXPECT_EQ(ibv_destroy_cq(a.cq), EBUSY);
  ibv_destroy_qp(a.qp);
  EXPECT_EQ(ibv_destroy_cq(a.cq), 0);
  EXPECT_EQ(ibv_dealloc_pd(a.pd), EBUSY);
  ibv_dereg_mr(a.mr);
  EXPECT_EQ(ibv_dealloc_pd(a.pd), 0);
}

using EfaModelDeathTest = EfaModelTest;

// The end is made in the child, as a device's thread does not survive a fork.
TEST_F(EfaModelDeathTest, AnOverflowOfACompletionQueue) {
  const auto overflow = [&] {
    End& a = NewEnd();
    a.UseExtendedCq({.cqe = 2});
    a.ReceiveBytes(3);
    Modify(a.qp, IBV_QPS_ERR);
  };
  EXPECT_DEATH(overflow(), "efa model: CQ overflow");
}

TEST_F(EfaModelDeathTest, MistypedVariables) {
  EXPECT_DEATH(NewEnd({{"DEVICE", "4"}}), "DEVICE is not a variable");
  EXPECT_DEATH(NewEnd({{"DEVICES", "33"}}), "DEVICES is not a number up to 32");
}

}  // namespace
}  // namespace weft::efa_model
