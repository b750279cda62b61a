#include <fcntl.h>
#include <unistd.h>

#include <optional>

#include "gpu.hpp"

using namespace test;
using cu::DmaBuf;
using cu::ErrorKind;
using cu::RdmaBuffer;
using cu::RdmaScope;

#define NEEDS(capability)                                                                          \
    if (!must(cu::rdma_capabilities(context().device())).capability) {                             \
        SKIP("the GPU lacks " #capability);                                                        \
    }

namespace {

const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));

bool is_open(int descriptor) {
    return fcntl(descriptor, F_GETFD) != -1;
}

} // namespace

TEST_CASE("a host buffer is whole pages, and needs no driver") {
    IN_NEW_PROCESS("FERROCU_DRIVER=/no/such/driver");
    auto first = must(RdmaBuffer::on_host(page + 1));
    auto buffer = std::move(first);
    CHECK(buffer.size() == 2 * page);
    CHECK(reinterpret_cast<std::uintptr_t>(buffer.as_ptr()) % page == 0);
    CHECK(buffer.host_span().size() == 2 * page);
    buffer.host_span().back() = std::byte{1};
    CHECK_FALSE(buffer.is_on_device());
    CHECK(buffer.device_span().empty());
    CHECK(must(RdmaBuffer::on_host(0)).as_ptr() == nullptr);
    CHECK(fails(RdmaBuffer::on_host(SIZE_MAX - 3), ErrorKind::invalid_argument, "overflows"));
}

TEST_CASE("a device buffer is whole 64 KiB pages, with SYNC_MEMOPS") {
    NEEDS(gpu_direct);
    const auto neighbour = must(cu::DeviceBuffer<int>::allocate(context(), 1));
    auto buffer = must(RdmaBuffer::on_device(context(), 64 * kib + 1));
    CHECK(buffer.device_span().native() % (64 * kib) == 0);
    CHECK(buffer.size() == 128 * kib);
    CHECK(buffer.is_on_device());
    CHECK(buffer.host_span().empty());
    CHECK(buffer.as_ptr() == buffer.device_span().as_ptr());
    must(cu::fill(buffer.device_span(), std::byte{3}));
    CHECK(contents(buffer.device_span()) == std::vector(128 * kib, std::byte{3}));

    auto attribute = CU_POINTER_ATTRIBUTE_SYNC_MEMOPS;
    unsigned is_set = 0;
    void* place = &is_set;
    must(api().pointer_get_attributes(1, &attribute, &place, buffer.device_span().native()));
    CHECK(is_set == 1);
    CHECK(must(RdmaBuffer::on_device(context(), 0)).size() == 0);
    CHECK(fails(RdmaBuffer::on_device(context(), SIZE_MAX - 3), ErrorKind::invalid_argument));
}

TEST_CASE("an interior, unaligned range is exported as whole pages and an offset") {
    NEEDS(dma_buf);
    auto buffer = must(RdmaBuffer::on_device(context(), 2 * mib));
    const auto part = must(buffer.device_span().slice(2 * page - 100, page));
    std::optional exported = must(DmaBuf::of(part));
    const int descriptor = exported->native();
    CHECK(exported->offset() == page - 100);
    CHECK(exported->size() == 2 * page);
    CHECK(lseek(descriptor, 0, SEEK_END) == 2 * page);
    CHECK(fcntl(descriptor, F_GETFD) == FD_CLOEXEC);

    *exported = must(DmaBuf::of(buffer.device_span()));
    CHECK_FALSE(is_open(descriptor));
    CHECK(exported->offset() == 0);
    const int taken = std::move(*exported).into_raw();
    exported.reset();
    CHECK(close(taken) == 0);

    CHECK(fails(DmaBuf::of(must(part.slice(0, 0))), ErrorKind::invalid_argument, "empty"));
    buffer = {};
    CHECK(fails(DmaBuf::of(part), ErrorKind::expired));
}

TEST_CASE("a pinned RDMA buffer is whole pages that copies can use") {
    auto buffer = must(RdmaBuffer::pinned(context(), page + 1));
    CHECK((buffer.size() == 2 * page && buffer.host_span().size() == 2 * page));
    CHECK(reinterpret_cast<std::uintptr_t>(buffer.as_ptr()) % page == 0);
    CHECK(buffer.as_ptr() == buffer.pinned_span().as_ptr());
    CHECK((!buffer.is_on_device() && buffer.device_span().empty()));
    CHECK(must(cu::inspect(buffer.as_ptr())).kind == cu::MemoryKind::pinned);
    must(cu::fill(buffer.pinned_span(), std::byte{3}));
    CHECK(std::ranges::count(buffer.host_span(), std::byte{3}) == 2 * page);
    CHECK(must(RdmaBuffer::pinned(context(), 0)).as_ptr() == nullptr);
    CHECK(fails(RdmaBuffer::pinned(context(), SIZE_MAX - 3), ErrorKind::invalid_argument));
    if (!must(cu::rdma_capabilities(context().device())).pinned_dma_buf) {
        CHECK(fails(DmaBuf::of(buffer.pinned_span()), ErrorKind::unsupported, "ibv_reg_mr"));
    }
}

TEST_CASE("pinned memory is exported where the GPU reports that it can be") {
    IN_NEW_PROCESS("FERROCU_SIM_GPUS=gh200", "FERROCU_SIM_LEAKS=fail");
    NEEDS(pinned_dma_buf);
    auto buffer = must(RdmaBuffer::pinned(context(), 3 * page));
    const void* address = buffer.as_ptr();
    std::optional exported = must(DmaBuf::of(must(buffer.pinned_span().slice(page + 100, page))));
    CHECK((exported->offset() == 100 && exported->size() == 2 * page));
    CHECK(lseek(exported->native(), 0, SEEK_END) == 2 * page);
    buffer = {};
    must(context().synchronize());
    CHECK(must(cu::inspect(address)).kind == cu::MemoryKind::pinned);
    exported.reset();
    must(context().synchronize());
    CHECK(must(cu::inspect(address)).kind == cu::MemoryKind::pageable);

    const auto other = DmaBuf::of(must(cu::PinnedBuffer<int>::allocate(context(), mib)));
    CHECK((other ? is_open(other->native())
                 : fails(other, ErrorKind::unsupported, "RdmaBuffer::pinned")));
}

TEST_CASE("a dma-buf keeps its memory from being reused") {
    NEEDS(dma_buf);
    const auto plain = must(cu::Allocator::plain(context()));
    must(context().synchronize());
    const std::size_t before = plain.usage().reserved;
    {
        const auto exported = must(DmaBuf::of(must(cu::DeviceBuffer<int>::allocate(plain, mib))));
        must(context().synchronize());
        CHECK(plain.usage().reserved == before + 4 * mib);
    }
    must(context().synchronize());
    CHECK(plain.usage().reserved == before);
}

TEST_CASE("pool memory is exported as a dma-buf, or the error names what can be") {
    NEEDS(dma_buf);
    auto pooled = must(cu::DeviceBuffer<int>::allocate(new_stream(), mib));
    const auto exported = DmaBuf::of(pooled);
    CHECK((exported ? is_open(exported->native())
                    : fails(exported, ErrorKind::unsupported, "RdmaBuffer::on_device")));
    if (ferrocu_sim() != nullptr) {
        ferrocu_sim()->fail("cuMemGetHandleForAddressRange:1:INVALID_VALUE");
        CHECK(fails(DmaBuf::of(pooled), ErrorKind::unsupported, "RdmaBuffer::on_device"));
    }
}

TEST_CASE("growable memory is exported as a dma-buf, or the error names what can be") {
    NEEDS(dma_buf);
    auto vector = must(cu::DeviceVector<int>::allocate(new_stream(), 32 * mib));
    const auto exported = DmaBuf::of(vector);
    CHECK((exported ? is_open(exported->native())
                    : fails(exported, ErrorKind::unsupported, "RdmaBuffer::on_device")));
}

TEST_CASE("writes can be flushed for every scope") {
    NEEDS(flush);
    CHECK(cu::flush_rdma_writes(context()));
    CHECK(cu::flush_rdma_writes(context(), RdmaScope::all_devices));
}

TEST_CASE("each GPU has its own capabilities, and is flushed only where it needs to be") {
    ON_MACHINE("FERROCU_SIM_GPUS=h100,v100,rtx5090");
    const auto flushes = [](int ordinal, RdmaScope scope) {
        const auto before = ferrocu_sim()->calls("cuFlushGPUDirectRDMAWrites");
        must(cu::flush_rdma_writes(must(cu::Context::primary(must(cu::Device::at(ordinal)))),
                                   scope));
        return ferrocu_sim()->calls("cuFlushGPUDirectRDMAWrites") - before;
    };
    const auto h100 = must(cu::rdma_capabilities(context().device()));
    CHECK((h100.gpu_direct && h100.mapped_memory && h100.dma_buf && h100.flush));
    CHECK(h100.ordering == RdmaScope::owner);
    CHECK(flushes(0, RdmaScope::owner) == 0);
    CHECK(flushes(0, RdmaScope::all_devices) == 1);
    CHECK(flushes(1, RdmaScope::owner) == 1);

    const auto gaming = must(cu::Context::primary(must(cu::Device::at(2))));
    const auto has = must(cu::rdma_capabilities(gaming.device()));
    CHECK_FALSE((has.gpu_direct || has.mapped_memory || has.dma_buf || has.flush));
    CHECK(fails(cu::flush_rdma_writes(gaming), ErrorKind::unsupported, "GPU 2"));
    CHECK(fails(RdmaBuffer::on_device(gaming, 1), ErrorKind::unsupported, "use host memory"));
    CHECK(fails(DmaBuf::of(must(cu::DeviceBuffer<int>::allocate(gaming, mib))),
                ErrorKind::unsupported, "ibv_reg_mr"));
}

TEST_CASE("RDMA buffers work on the oldest driver, and a failure leaks nothing") {
    ON_MACHINE("FERROCU_SIM_DRIVER=12.0", "FERROCU_SIM_LEAKS=fail");
    CHECK_FALSE(must(cu::rdma_capabilities(context().device())).pinned_dma_buf);
    ferrocu_sim()->fail("cuPointerSetAttribute");
    CHECK(fails(RdmaBuffer::on_device(context(), 1), ErrorKind::other));
    CHECK(ferrocu_sim()->usage().device_bytes == 0);
    auto buffer = must(RdmaBuffer::on_device(context(), 1));
    CHECK(must(DmaBuf::of(buffer.device_span())).size() == 64 * kib);
}
