// What the driver refuses, and what it takes although its documents do not say so.
#include "support.hpp"

#include <csignal>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

namespace {

/// Pages of a file, whose descriptor this closes, or anonymous ones.
struct HostMemory {
    static constexpr std::size_t bytes = 256 * test::kib;

    HostMemory(int protection, int flags, int file = -1)
        : data(static_cast<char*>(mmap(nullptr, bytes, protection, flags, file, 0))) {
        REQUIRE(data != MAP_FAILED);
        if (file >= 0) {
            close(file);
        }
    }
    ~HostMemory() { munmap(data, bytes); }
    HostMemory(const HostMemory&) = delete;
    HostMemory& operator=(const HostMemory&) = delete;

    CUresult try_to_register(unsigned flags = 0) const {
        const CUresult result = cuMemHostRegister(data, bytes, flags);
        if (result == CUDA_SUCCESS) {
            OK(cuMemHostUnregister(data));
        }
        return result;
    }

    char* data;
};

constexpr int read_write = PROT_READ | PROT_WRITE;

int new_file(const test::Scratch& scratch) {
    return open(scratch.write("file", std::string(HostMemory::bytes, 'x')).c_str(), O_RDWR);
}

} // namespace

TEST_CASE("a writable shared mapping can be registered if it is memory, but not if it is a file") {
    const Gpu gpu;
    const test::Scratch scratch;
    OK(HostMemory(read_write, MAP_SHARED | MAP_ANONYMOUS).try_to_register());
    OK(HostMemory(read_write, MAP_PRIVATE, new_file(scratch)).try_to_register());
    if (struct statfs system{};
        statfs(scratch.path().c_str(), &system) == 0 && system.f_type == TMPFS_MAGIC) {
        SKIP("needs a temporary folder on a disk");
    }
    CHECK(HostMemory(read_write, MAP_SHARED, new_file(scratch)).try_to_register() ==
          CUDA_ERROR_INVALID_VALUE);
}

TEST_CASE("a range with a hole cannot be registered, nor ordinary memory as a device's") {
    const Gpu gpu;
    const HostMemory memory(read_write, MAP_PRIVATE | MAP_ANONYMOUS);
    constexpr std::size_t quarter = HostMemory::bytes / 4;
    OK(memory.try_to_register());
    CHECK(memory.try_to_register(CU_MEMHOSTREGISTER_IOMEMORY) == CUDA_ERROR_INVALID_VALUE);
    REQUIRE(mprotect(memory.data + quarter, quarter, PROT_NONE) == 0);
    CHECK(memory.try_to_register() == CUDA_ERROR_INVALID_VALUE);
    REQUIRE(munmap(memory.data + quarter, quarter) == 0);
    CHECK(memory.try_to_register() == CUDA_ERROR_INVALID_VALUE);
}

TEST_CASE("the registration that hangs a real driver ends the program, with the reason") {
    SIMULATOR_ONLY(); // never on a GPU: the call does not return
    const Gpu gpu(0);
    const test::Scratch scratch;
    if (!test::is_child()) {
        const HostMemory shared(PROT_READ, MAP_SHARED, new_file(scratch));
        CHECK(shared.try_to_register() == CUDA_ERROR_INVALID_VALUE);
        OK(shared.try_to_register(CU_MEMHOSTREGISTER_READ_ONLY));
        const test::Outcome outcome = test::run_this_case({"TMPDIR=" + scratch.path()});
        CHECK(outcome.status == 128 + SIGABRT);
        CHECK(outcome.says("never returns on a GPU"));
        return;
    }
    std::signal(SIGABRT, SIG_DFL);
    HostMemory(PROT_READ, MAP_PRIVATE, new_file(scratch))
        .try_to_register(CU_MEMHOSTREGISTER_READ_ONLY);
}

TEST_CASE("a box's pitch and height must hold it, even for one row, unless they are 0") {
    const Gpu gpu;
    const auto copy = [&](std::size_t pitch, std::size_t height, std::size_t rows) {
        CUDA_MEMCPY3D box{};
        box.srcMemoryType = CU_MEMORYTYPE_DEVICE;
        box.srcDevice = gpu.device;
        box.srcPitch = pitch;
        box.srcHeight = height;
        box.dstMemoryType = CU_MEMORYTYPE_HOST;
        box.dstHost = gpu.pinned;
        box.dstPitch = 64;
        box.dstHeight = 8;
        box.WidthInBytes = 16;
        box.Height = rows;
        box.Depth = 1;
        return cuMemcpy3DAsync(&box, gpu.stream);
    };
    CHECK(copy(8, 8, 1) == CUDA_ERROR_INVALID_VALUE);
    CHECK(copy(64, 2, 3) == CUDA_ERROR_INVALID_VALUE);
    OK(copy(16, 8, 1));
    OK(copy(64, 3, 3));
    OK(copy(0, 0, 3));
}

TEST_CASE("a copy or fill on a stream needs no current context") {
    const Gpu gpu;
    std::thread([&] {
        CHECK(cuMemsetD32Async(gpu.device, 6, 1, gpu.stream) == CUDA_SUCCESS);
        CHECK(cuMemcpyAsync(gpu.device + 4, gpu.device, 4, gpu.stream) == CUDA_SUCCESS);
        CHECK(cuMemsetD32Async(gpu.device, 7, 1, nullptr) == CUDA_ERROR_INVALID_CONTEXT);
    }).join();
    CHECK(gpu.read(gpu.device + 4) == 6);
}

TEST_CASE("the host side of a copy may be device memory") {
    const Gpu gpu;
    OK(cuMemsetD32Async(gpu.device, 6, 1, gpu.stream));
    OK(cuMemcpyHtoDAsync(gpu.device + 4, reinterpret_cast<void*>(gpu.device), 4, gpu.stream));
    OK(cuMemcpyDtoHAsync(reinterpret_cast<void*>(gpu.device + 8), gpu.device + 4, 4, gpu.stream));
    CHECK(gpu.read(gpu.device + 8) == 6);
}

TEST_CASE("a GPU that reaches pageable memory copies it in stream order") {
    ON_MACHINE("FERROCU_SIM_GPUS=gh200");
    const Gpu gpu;
    unsigned source = 1, target = 0;
    const Gate gate(gpu, gpu.stream);
    OK(cuMemcpyHtoDAsync(gpu.device, &source, 4, gpu.stream));
    OK(cuMemcpyDtoHAsync(&target, gpu.device, 4, gpu.stream));
    source = 2;
    CHECK(target == 0);
    gate.open();
    OK(cuStreamSynchronize(gpu.stream));
    CHECK(target == 2);
}
