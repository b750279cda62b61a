// What each type of the module is once it has been moved from.
#include <fcntl.h>

#include "probes.hpp"

using namespace test;
using cu::DmaBuf;
using cu::RdmaBuffer;

// NOLINTBEGIN(bugprone-use-after-move): that is what is tested

TEST_CASE("a device guard that was moved from puts nothing back") {
    std::optional first = must(cu::DeviceGuard::enter(gpu()));
    auto second = std::make_unique<cu::DeviceGuard>(std::move(*first));
    first.reset();
    CHECK(current_context() == context().native());
    second.reset();
    CHECK(current_context() == nullptr);
}

TEST_CASE("a peer guard that was moved from is empty") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100,h100", "FERROCU_SIM_LEAKS=fail");
    const auto other = must(cu::Context::primary(gpu(1)));
    auto first = must(cu::PeerAccess::enable_both(context(), other));
    auto second = std::move(first);
    CHECK(first.disable());
    CHECK(must(cu::is_peer_access_enabled(context(), other)));
    second = std::move(first);
    CHECK_FALSE(must(cu::is_peer_access_enabled(context(), other)));
    CHECK(second.disable());
}

TEST_CASE("an RDMA buffer that was moved from is empty") {
    std::vector<RdmaBuffer> buffers;
    buffers.push_back(must(RdmaBuffer::on_host(1)));
    buffers.push_back(must(RdmaBuffer::pinned(context(), 1)));
    if (must(cu::rdma_capabilities(gpu())).gpu_direct) {
        buffers.push_back(must(RdmaBuffer::on_device(context(), 1)));
    }
    for (RdmaBuffer& buffer : buffers) {
        const void* address = buffer.as_ptr();
        RdmaBuffer taken = std::move(buffer);
        CHECK((buffer.as_ptr() == nullptr && buffer.size() == 0 && !buffer.is_on_device()));
        CHECK((buffer.host_span().empty() && buffer.device_span().empty()));
        CHECK(fails(DmaBuf::of(buffer.device_span()), Kind::invalid_argument, "empty"));
        CHECK(fails(DmaBuf::of(buffer.pinned_span()), Kind::invalid_argument, "empty"));
        buffer = std::move(taken);
        CHECK((buffer.as_ptr() == address && taken.size() == 0));
    }
}

TEST_CASE("a dma-buf that was moved from is empty, and closes nothing") {
    if (!must(cu::rdma_capabilities(gpu())).dma_buf) {
        SKIP("the GPU lacks dma_buf");
    }
    auto buffer = must(RdmaBuffer::on_device(context(), 1));
    std::optional first = must(DmaBuf::of(must(buffer.device_span().slice(5))));
    const DmaBuf second = std::move(*first);
    CHECK((first->native() == -1 && first->offset() == 0 && first->size() == 0));
    CHECK(std::move(*first).into_raw() == -1);
    first.reset();
    CHECK((second.offset() == 5 && fcntl(second.native(), F_GETFD) != -1));
}

TEST_CASE("a buffer that was moved from is exported as empty, and an event as itself") {
    auto buffer = must(cu::DeviceBuffer<int>::allocate(context(), 10));
    const auto taken = std::move(buffer);
    CHECK(must(cu::open_ipc_buffer<int>(context(), must(cu::export_ipc(buffer)))).empty());
    auto event = must(cu::create_ipc_event(context()));
    const auto same = std::move(event); // NOLINT(performance-move-const-arg)
    CHECK(cu::export_ipc(event));
}

// NOLINTEND(bugprone-use-after-move)
