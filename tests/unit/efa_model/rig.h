// Ends of a modelled network, driven only through the verbs.
#pragma once

#include <gtest/gtest.h>
#include <infiniband/efadv.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "tests/support/efa_model/as_host.h"
#include "tests/support/efa_model/control.h"
#include "tests/support/seed.h"

namespace weft::efa_model {

inline constexpr uint32_t kQkey = 0x1234;
inline constexpr uint32_t kDepth = 256;
inline constexpr uint32_t kMemoryBytes = 4 << 20;
inline constexpr int kToInit = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
inline constexpr int kToRts = IBV_QP_STATE | IBV_QP_SQ_PSN;

inline void WaitUntil(const std::function<bool()>& done) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("waited too long");
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
}

// The errno of a verb that returned null, or 0.
inline int ErrorOf(const void* object) { return object == nullptr ? errno : 0; }

inline int Modify(ibv_qp* qp, ibv_qp_state state, int mask = IBV_QP_STATE,
                  ibv_qp_attr attributes = {.qkey = kQkey, .port_num = 1}) {
  attributes.qp_state = state;
  return ibv_modify_qp(qp, &attributes, mask);
}

struct Address {
  ibv_ah* ah = nullptr;
  uint32_t qpn = 0;
  uint32_t qkey = kQkey;
};

// One host's first device, with a ready SRD QP and a registered region.
struct End {
  End(uint32_t host, bool read) : rail{host}, can_read(read) {
    ibv_device** devices = ibv_get_device_list(nullptr);
    context = ibv_open_device(devices[0]);
    ibv_free_device_list(devices);
    ibv_query_gid(context, 1, 0, &gid);
    pd = ibv_alloc_pd(context);
    cq = ibv_create_cq(context, 4 * kDepth, nullptr, nullptr, 0);
    const int fd = memfd_create("weft-region", 0);
    EXPECT_EQ(ftruncate(fd, kMemoryBytes), 0);
    memory =
        static_cast<char*>(mmap(nullptr, kMemoryBytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    close(fd);
    mr = Register(IBV_ACCESS_LOCAL_WRITE | (read ? IBV_ACCESS_REMOTE_READ : 0));
    Use(Attributes());
  }
  End(const End&) = delete;
  End& operator=(const End&) = delete;
  ~End() {
    ibv_close_device(context);
    munmap(memory, kMemoryBytes);
  }

  ibv_mr* Register(unsigned access, size_t length = kMemoryBytes) const {
    return ibv_reg_mr(pd, memory, length, access);
  }

  ibv_qp_init_attr_ex Attributes(ibv_qp_type type = IBV_QPT_DRIVER) const {
    const bool read = can_read && type == IBV_QPT_DRIVER;
    return {
        .send_cq = cq,
        .recv_cq = cq,
        .cap = {kDepth, kDepth, 2, 2, 32},
        .qp_type = type,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = pd,
        .send_ops_flags = IBV_QP_EX_WITH_SEND | (read ? uint64_t{IBV_QP_EX_WITH_RDMA_READ} : 0)};
  }

  ibv_qp* Create(ibv_qp_init_attr_ex attributes, efadv_qp_init_attr efa = {}) const {
    return attributes.qp_type == IBV_QPT_DRIVER
               ? efadv_create_qp_ex(context, &attributes, &efa, sizeof efa)
               : ibv_create_qp_ex(context, &attributes);
  }

  // Replaces the QP with a new one that is ready to send.
  void Use(const ibv_qp_init_attr_ex& attributes, int rnr_retry = -1) {
    if (qp != nullptr) ibv_destroy_qp(qp);
    qp = Create(attributes);
    cq = attributes.send_cq;
    EXPECT_EQ(Modify(qp, IBV_QPS_INIT, kToInit), 0);
    EXPECT_EQ(Modify(qp, IBV_QPS_RTR), 0);
    EXPECT_EQ(Modify(qp, IBV_QPS_RTS, kToRts | (rnr_retry < 0 ? 0 : IBV_QP_RNR_RETRY),
                     {.rnr_retry = static_cast<uint8_t>(rnr_retry)}),
              0);
    builder = ibv_qp_to_qp_ex(qp);
    builder->wr_flags = IBV_SEND_SIGNALED;
  }

  ibv_cq_ex* UseExtendedCq(ibv_cq_init_attr_ex cq_attributes, uint64_t efa_flags = 0) {
    efadv_cq_init_attr efa{.wc_flags = efa_flags};
    ibv_cq_ex* extended = efadv_create_cq(context, &cq_attributes, &efa, sizeof efa);
    cq = ibv_cq_ex_to_cq(extended);
    Use(Attributes());
    return extended;
  }

  ibv_ah* AhFor(const ibv_gid& peer) const {
    ibv_ah_attr attributes{.grh = {.dgid = peer}, .is_global = 1, .port_num = 1};
    return ibv_create_ah(pd, &attributes);
  }
  void Meet(const End& other) { to = {AhFor(other.gid), other.qp->qp_num}; }

  ibv_sge Range(uint32_t offset, uint32_t length) const {
    return {reinterpret_cast<uint64_t>(memory + offset), length, mr->lkey};
  }

  int Receive(ibv_sge sge, uint64_t id = 0) const {
    ibv_recv_wr request{.wr_id = id, .sg_list = &sge, .num_sge = 1};
    ibv_recv_wr* bad = nullptr;
    return ibv_post_recv(qp, &request, &bad);
  }

  // Byte i of the memory is for message i.
  void ReceiveBytes(uint32_t count) const {
    for (uint32_t i = 0; i < count; ++i) EXPECT_EQ(Receive(Range(i, 1), i), 0);
  }

  int SendBytes(uint32_t count) const {
    ibv_wr_start(builder);
    for (uint32_t i = 0; i < count; ++i) {
      memory[i] = static_cast<char>(i);
      builder->wr_id = i;
      ibv_wr_send(builder);
      Finish(Range(i, 1));
    }
    return ibv_wr_complete(builder);
  }

  void Finish(const ibv_sge& sge) const {
    ibv_wr_set_sge_list(builder, 1, &sge);
    ibv_wr_set_ud_addr(builder, to.ah, to.qpn, to.qkey);
  }

  int Post(const std::function<void()>& build) const {
    ibv_wr_start(builder);
    build();
    return ibv_wr_complete(builder);
  }

  int PostSend(const ibv_sge& sge) const {
    return Post([&] { ibv_wr_send(builder), Finish(sge); });
  }

  int PostRead(const ibv_sge& sge, const ibv_mr& source, uint64_t offset = 0) const {
    const uint64_t address = reinterpret_cast<uint64_t>(source.addr) + offset;
    return Post([&] { ibv_wr_rdma_read(builder, source.rkey, address), Finish(sge); });
  }

  ibv_wc Next() const {
    ibv_wc completion{};
    WaitUntil([&] { return ibv_poll_cq(cq, 1, &completion) == 1; });
    return completion;
  }

  // These return the vendor error of a request that must post.
  uint32_t Outcome(int posted) const { return posted == 0 ? Next().vendor_err : UINT32_MAX; }
  uint32_t Send(uint32_t length = 1) const { return Outcome(PostSend(Range(0, length))); }
  uint32_t Read(const ibv_mr& source, uint32_t length = 1, uint64_t offset = 0) const {
    return Outcome(PostRead(Range(0, length), source, offset));
  }

  ibv_qp_state State() const {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr initial{};
    EXPECT_EQ(ibv_query_qp(qp, &attributes, IBV_QP_STATE, &initial), 0);
    return attributes.qp_state;
  }

  Rail rail;
  bool can_read;
  ibv_context* context = nullptr;
  ibv_gid gid{};
  ibv_pd* pd = nullptr;
  ibv_cq* cq = nullptr;
  char* memory = nullptr;
  ibv_mr* mr = nullptr;
  ibv_qp* qp = nullptr;
  ibv_qp_ex* builder = nullptr;
  Address to;
};

class EfaModelTest : public ::testing::Test {
 protected:
  static void SetUpTestSuite() { seed = testing::Seed(); }
  void TearDown() override { std::filesystem::remove_all(directory); }

  // Sets the variables for a new host while `action` runs.
  void AsNewHost(Settings settings, const std::function<void(uint32_t host)>& action) {
    const uint32_t host = hosts++;
    settings.insert({{"DIR", directory},
                     {"HOST", std::to_string(host)},
                     {"SEED", std::to_string(seed)},
                     {"TIMEOUT_MS", "30"}});
    const AsHost as_host(settings);
    action(host);
  }

  End& NewEnd(const Settings& settings = {}) {
    const bool read = !settings.contains("RDMA") || settings.at("RDMA") != "none";
    AsNewHost(settings, [&](uint32_t host) { ends.push_back(std::make_unique<End>(host, read)); });
    return *ends.back();
  }

  std::pair<End&, End&> NewPair(const Settings& settings = {}) {
    End& a = NewEnd(settings);
    End& b = NewEnd(settings);
    a.Meet(b);
    b.Meet(a);
    return {a, b};
  }

  uint64_t Count(const End& end, const char* name) const {
    return control.Counters(end.rail).at(name);
  }

  static std::string NewDirectory() {
    std::string path = std::filesystem::temp_directory_path() / "weft-efa-XXXXXX";
    return mkdtemp(path.data());
  }

  static inline uint64_t seed = 0;
  const std::string directory = NewDirectory();
  Control control{directory};
  uint32_t hosts = 0;
  std::vector<std::unique_ptr<End>> ends;
};

}  // namespace weft::efa_model
