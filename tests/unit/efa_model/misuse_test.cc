// What the model refuses, and what makes it abort.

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

TEST_F(Refuses, QpTypesAndFieldsThatEfaLacks) {
  End& a = NewEnd();
  EXPECT_EQ(ErrorOf(a.Create(a.Attributes(IBV_QPT_UD))), 0);
  EXPECT_EQ(ErrorOf(a.Create(a.Attributes(IBV_QPT_RC))), EOPNOTSUPP);
  ibv_qp_init_attr basic{.send_cq = a.cq, .recv_cq = a.cq, .qp_type = IBV_QPT_UC};
  EXPECT_EQ(ErrorOf(ibv_create_qp(a.pd, &basic)), EOPNOTSUPP);
  EXPECT_EQ(ErrorOf(a.Create(a.Attributes(), {.driver_qp_type = 1})), EOPNOTSUPP);
  EXPECT_EQ(CreationError(a, [](auto& q) { q.comp_mask |= IBV_QP_INIT_ATTR_XRCD; }), EOPNOTSUPP);
}

TEST_F(Refuses, OperationsWithoutTheCapability) {
  const auto with = [](uint64_t flag) { return [=](Attributes& q) { q.send_ops_flags |= flag; }; };
  End& v44 = NewEnd({{"RDMA", "read-write"}});
  EXPECT_EQ(CreationError(v44, with(IBV_QP_EX_WITH_RDMA_READ), IBV_QPT_UD), EOPNOTSUPP);
  EXPECT_EQ(CreationError(v44, with(IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD)), EOPNOTSUPP);
  EXPECT_EQ(CreationError(v44, with(IBV_QP_EX_WITH_RDMA_WRITE)), EOPNOTSUPP);
  End& old = NewEnd({{"RDMA", "none"}, {"LIBRARY", "current"}});
  EXPECT_EQ(CreationError(old, with(IBV_QP_EX_WITH_RDMA_READ)), EOPNOTSUPP);
  EXPECT_EQ(ErrorOf(old.Create(old.Attributes(), {.reserved = {1}})), EOPNOTSUPP);
}

TEST_F(Refuses, MalformedCreation) {
  End& a = NewEnd();
  ibv_srq srq{};
  EXPECT_EQ(CreationError(a, [](auto& q) { q.comp_mask &= ~IBV_QP_INIT_ATTR_PD; }), EINVAL);
  EXPECT_EQ(CreationError(a, [](auto& q) { q.recv_cq = nullptr; }), EINVAL);
  EXPECT_EQ(CreationError(a, [&](auto& q) { q.srq = &srq; }), EINVAL);
  EXPECT_EQ(ErrorOf(a.Create(a.Attributes(), {.comp_mask = 1})), EINVAL);
  EXPECT_EQ(ErrorOf(a.Create(a.Attributes(), {.reserved = {0, 1}})), EINVAL);
  efadv_qp_init_attr efa{};
  Attributes srd = a.Attributes();
  Attributes ud = a.Attributes(IBV_QPT_UD);
  EXPECT_EQ(ErrorOf(efadv_create_qp_ex(a.context, &srd, &efa, 8)), EINVAL);
  EXPECT_EQ(ErrorOf(efadv_create_qp_ex(a.context, &ud, &efa, sizeof efa)), EINVAL);
}

TEST_F(Refuses, SizesAboveTheLimits) {
  End& a = NewEnd();
  const auto error = [&](ibv_qp_cap cap) {
    return CreationError(a, [&](auto& q) { q.cap = cap; });
  };
  EXPECT_EQ(error({4096, 32768, 2, 3, 32}), 0);
  EXPECT_EQ(error({4097, 1, 1, 1, 0}), EINVAL);
  EXPECT_EQ(error({1, 32769, 1, 1, 0}), EINVAL);
  EXPECT_EQ(error({1, 1, 3, 1, 0}), EINVAL);
  EXPECT_EQ(error({1, 1, 1, 4, 0}), EINVAL);
  EXPECT_EQ(error({1, 1, 1, 1, 33}), EINVAL);
  EXPECT_EQ(CqError(a, {.cqe = 0}), EINVAL);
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
  EXPECT_EQ(Modify(qp, IBV_QPS_INIT, kToInit, {.port_num = 2}), EOPNOTSUPP);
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
  EXPECT_EQ(CqError(a, {.cqe = 1, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP}), EOPNOTSUPP);
  EXPECT_EQ(CqError(a, {.cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS}), EOPNOTSUPP);
  EXPECT_EQ(CqError(a, {.cqe = 1}, {.wc_flags = EFADV_WC_EX_WITH_SGID}), EOPNOTSUPP);
  EXPECT_EQ(CqError(a, {.cqe = 1, .channel = ibv_create_comp_channel(a.context)}), EOPNOTSUPP);
  EXPECT_EQ(ibv_req_notify_cq(a.cq, 1), EOPNOTSUPP);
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

TEST_F(Refuses, AhsForBadOrDistantGids) {
  End& a = NewEnd();
  EXPECT_EQ(ErrorOf(a.AhFor({})), EINVAL);
  EXPECT_EQ(ErrorOf(a.AhFor(NewEnd({{"ZONE", "1"}}).gid)), EINVAL);
}

TEST_F(Refuses, MalformedSends) {
  End& a = NewPair().first;
  std::array sges{a.Range(0, 1), a.Range(1, 1), a.Range(2, 1)};
  ibv_qp_ex* qp = a.builder;
  EXPECT_EQ(a.Post([&] { ibv_wr_send(qp), ibv_wr_set_sge_list(qp, 3, sges.data()); }), EINVAL);
  EXPECT_EQ(a.Post([&] { ibv_wr_rdma_read(qp, 1, 1), ibv_wr_set_sge_list(qp, 2, sges.data()); }),
            EINVAL);
  EXPECT_EQ(a.Post([&] { ibv_wr_send(qp), ibv_wr_set_inline_data(qp, a.memory, 33); }), EINVAL);
  for (const int flags :
       {0, IBV_SEND_SIGNALED | IBV_SEND_FENCE, IBV_SEND_SIGNALED | IBV_SEND_SOLICITED}) {
    qp->wr_flags = flags;
    EXPECT_EQ(a.SendBytes(1), EINVAL);
  }
  qp->wr_flags = IBV_SEND_SIGNALED;
  Modify(a.qp, IBV_QPS_RESET);
  EXPECT_EQ(a.SendBytes(1), EINVAL);
}

TEST_F(Refuses, LegacyRdmaButSendsWhatCameBeforeIt) {
  auto [a, b] = NewPair();
  b.ReceiveBytes(1);
  ibv_send_wr read{.opcode = IBV_WR_RDMA_READ, .send_flags = IBV_SEND_SIGNALED};
  ibv_send_wr send{.next = &read, .opcode = IBV_WR_SEND_WITH_IMM, .send_flags = IBV_SEND_SIGNALED};
  send.imm_data = 7;
  send.wr.ud = {a.to.ah, a.to.qpn, kQkey};
  ibv_send_wr* bad = nullptr;
  EXPECT_EQ(ibv_post_send(a.qp, &send, &bad), EINVAL);
  EXPECT_EQ(bad, &read);
  EXPECT_EQ(b.Next().imm_data, 7U);
}

TEST_F(Refuses, MalformedReceives) {
  End& a = NewEnd();
  std::array sges{a.Range(0, 1), a.Range(1, 1), a.Range(2, 1)};
  ibv_recv_wr request{.sg_list = sges.data(), .num_sge = 3};
  ibv_recv_wr* bad = nullptr;
  EXPECT_EQ(ibv_post_recv(a.qp, &request, &bad), EINVAL);
  for (const ibv_qp_state state : {IBV_QPS_ERR, IBV_QPS_RESET}) {
    Modify(a.qp, state);
    EXPECT_EQ(a.Receive(sges[0]), EINVAL);
  }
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
  ASSERT_EQ(ibv_start_poll(cq, &none), 0);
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

TEST_F(Refuses, DeadAhs) {
  End& a = NewPair().first;
  a.SendBytes(1);
  ibv_destroy_ah(a.to.ah);
  EXPECT_EQ(a.Next().vendor_err, 1U);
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

class EfaModelDeathTest : public EfaModelTest {
 protected:
  // The end is made in the child, as a device's thread does not survive a fork.
  void ExpectAbort(const char* message, const std::function<void(End&)>& misuse) {
    ++hosts;
    const auto run = [&] {
      End& end = NewEnd();
      end.Meet(end);
      misuse(end);
    };
    EXPECT_DEATH(run(), std::string("efa model: .*") + message);
  }
};

TEST_F(EfaModelDeathTest, BadReceives) {
  ExpectAbort("divide by zero",
              [](End& a) { CreationError(a, [](auto& q) { q.cap.max_recv_sge = 0; }); });
  ExpectAbort("no SGE", [](End& a) {
    ibv_recv_wr request{};
    ibv_recv_wr* bad = nullptr;
    ibv_post_recv(a.qp, &request, &bad);
  });
  ExpectAbort("64 KiB", [](End& a) { a.Receive(a.Range(0, 65536)); });
}

TEST_F(EfaModelDeathTest, BadBatches) {
  ExpectAbort("send_ops_flags", [](End& a) { a.Post([&] { ibv_wr_send_imm(a.builder, 1); }); });
  ExpectAbort("before its builder", [](End& a) { a.Post([&] { a.Finish(a.Range(0, 1)); }); });
  ExpectAbort("AH 0, QPN 0", [](End& a) { a.Post([&] { ibv_wr_send(a.builder); }); });
  ExpectAbort("inline data", [](End& a) {
    a.Post([&] { ibv_wr_rdma_read(a.builder, 1, 1), ibv_wr_set_inline_data(a.builder, &a, 1); });
  });
  ExpectAbort("65535", [](End& a) { a.to.qpn = 65536, a.Send(); });
}

TEST_F(EfaModelDeathTest, BadPolling) {
  ExpectAbort("open batch", [](End& a) { a.Post([&] { a.Next(); }); });
  ExpectAbort("wc_flags", [](End& a) { ibv_wc_read_byte_len(a.UseExtendedCq({.cqe = 1})); });
  ExpectAbort("successful start", [](End& a) {
    ibv_cq_ex* cq = a.UseExtendedCq({.cqe = 1});
    ibv_poll_cq_attr none{};
    if (ibv_start_poll(cq, &none) == ENOENT) ibv_end_poll(cq);
  });
  ExpectAbort("CQ overflow", [](End& a) {
    a.UseExtendedCq({.cqe = 2});
    a.ReceiveBytes(3);
    Modify(a.qp, IBV_QPS_ERR);
  });
  ExpectAbort("unacknowledged", [](End& a) {
    ibv_comp_channel* channel = ibv_create_comp_channel(a.context);
    a.UseExtendedCq({.cqe = 1, .channel = channel});
    ibv_req_notify_cq(a.cq, 0);
    a.Send(9000);
    void* unused = nullptr;
    ibv_get_cq_event(channel, &a.cq, &unused);
    ibv_destroy_qp(a.qp);
    ibv_destroy_cq(a.cq);
  });
}

TEST_F(EfaModelDeathTest, MistypedVariables) {
  EXPECT_DEATH(NewEnd({{"DEVICE", "4"}}), "DEVICE is not a variable");
  EXPECT_DEATH(NewEnd({{"DEVICES", "33"}}), "DEVICES is not a number up to 32");
}

}  // namespace
}  // namespace weft::efa_model
