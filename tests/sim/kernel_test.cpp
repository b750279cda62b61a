#include "support.hpp"

namespace {

constexpr const char* store_ptx = R"(
// .entry commented_out()
.version 7.0
.target sm_70
.address_size 64
.visible .entry store(.param .u32 value, .param .u64 target) .maxntid 256, 1, 1
{
    .reg .b32 %r<2>;
    .reg .b64 %rd<2>;
    ld.param.u32 %r1, [value];
    ld.param.u64 %rd1, [target];
    st.u32 [%rd1], %r1;
    ret;
}
.visible .entry idle(.param .u8 flag, .param .align 8 .b8 record[24]) { ret; }
)";

void store_stand_in(const ferrocu_sim_launch*, void** arguments) {
    const auto target = *static_cast<CUdeviceptr*>(arguments[1]);
    if (auto* word = static_cast<unsigned*>(ferrocu_sim()->host_pointer(target, 4))) {
        *word = *static_cast<unsigned*>(arguments[0]);
    }
}

CUfunction load(const char* name, const char* image = store_ptx) {
    if (const auto* sim = ferrocu_sim()) {
        constexpr std::size_t sizes[] = {4, 8};
        REQUIRE(sim->define_kernel("store", store_stand_in, sizes, 2) == 0);
    }
    CUmodule module = nullptr;
    CUfunction function = nullptr;
    OK(cuModuleLoadData(&module, image));
    OK(cuModuleGetFunction(&function, module, name));
    return function;
}

CUresult store(CUfunction function, CUstream stream, CUdeviceptr target, unsigned value,
               unsigned threads = 1, unsigned shared = 0) {
    void* arguments[] = {&value, &target};
    return cuLaunchKernel(function, 1, 1, 1, threads, 1, 1, shared, stream, arguments, nullptr);
}

CUresult load_ptx(const std::string& version, const std::string& target,
                  const std::string& parameters = "") {
    const std::string text = ".version " + version + "\n.target " + target +
                             "\n.address_size 64\n.visible .entry idle(" + parameters +
                             ") { ret; }\n";
    CUmodule module = nullptr;
    const CUresult code = cuModuleLoadData(&module, text.c_str());
    return code == CUDA_SUCCESS ? cuModuleUnload(module) : code;
}

void reach_a_peer() {
    const Gpu second(1);
    const Gpu first(0);
    int forward = 0, backward = 1;
    OK(cuDeviceCanAccessPeer(&forward, 0, 1));
    OK(cuDeviceCanAccessPeer(&backward, 1, 0));
    CHECK((forward == 1 && backward == 0));
    OK(cuMemsetD32Async(first.device, 1, 1, first.stream));
    OK(cuMemcpyPeerAsync(second.device, second.context, first.device, first.context, 4,
                         first.stream));
    CHECK(first.read(second.device) == 1);

    CUfunction function = load("store");
    CUdeviceptr seen = 0;
    constexpr auto device_pointer = CU_POINTER_ATTRIBUTE_DEVICE_POINTER;
    CHECK(cuPointerGetAttribute(&seen, device_pointer, second.device) == CUDA_ERROR_INVALID_VALUE);
    OK(cuCtxEnablePeerAccess(second.context, 0));
    OK(cuPointerGetAttribute(&seen, device_pointer, second.device));
    CHECK(cuCtxEnablePeerAccess(second.context, 0) == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    CHECK(store(function, second.stream, second.device, 2) == CUDA_ERROR_INVALID_HANDLE);
    OK(store(function, first.stream, second.device, 2));
    CHECK(first.read(second.device) == 2);
    OK(cuCtxDisablePeerAccess(second.context));
    OK(store(function, first.stream, second.device, 3));
    CHECK(cuStreamSynchronize(first.stream) == CUDA_ERROR_ILLEGAL_ADDRESS);
}

} // namespace

TEST_CASE("a kernel runs with the arguments it was launched with, within its limits") {
    const Gpu gpu;
    CUfunction function = load("store");
    OK(store(function, gpu.stream, gpu.device, 11));
    CHECK(gpu.read(gpu.device) == 11);
    CHECK(store(function, gpu.stream, gpu.device, 0, 0) == CUDA_ERROR_INVALID_VALUE);
    CHECK(store(function, gpu.stream, gpu.device, 0, 257) == CUDA_ERROR_INVALID_VALUE);
    CHECK(store(function, gpu.stream, gpu.device, 0, 1, 60000) == CUDA_ERROR_INVALID_VALUE);
    OK(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 60000));
    OK(store(function, gpu.stream, gpu.device, 12, 1, 60000));
    CHECK(gpu.read(gpu.device) == 12);

    int grid = 0, block = 0, blocks = 0, sms = 0;
    OK(cuOccupancyMaxPotentialBlockSize(&grid, &block, function, nullptr, 0, 0));
    OK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, block, 0));
    OK(cuDeviceGetAttribute(&sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
    CHECK(block == 256);
    CHECK(grid == blocks * sms);
}

TEST_CASE("a library's kernels describe their parameters and run in the stream's context") {
    NEEDS_DRIVER(12040);
    const Gpu gpu;
    load("store");
    CUlibrary library = nullptr;
    CUkernel kernel = nullptr;
    std::size_t offset = 0, size = 0;
    OK(cuLibraryLoadData(&library, store_ptx, nullptr, nullptr, 0, nullptr, nullptr, 0));
    CHECK(cuLibraryGetKernel(&kernel, library, "commented_out") == CUDA_ERROR_NOT_FOUND);
    OK(cuLibraryGetKernel(&kernel, library, "idle"));
    const char* name = nullptr;
    OK(cuKernelGetName(&name, kernel));
    CHECK(std::string_view(name) == "idle");
    OK(cuKernelGetParamInfo(kernel, 1, &offset, &size));
    CHECK((offset == 8 && size == 24));
    CHECK(cuKernelGetParamInfo(kernel, 2, &offset, &size) == CUDA_ERROR_INVALID_VALUE);
    OK(cuLibraryGetKernel(&kernel, library, "store"));
    OK(store(reinterpret_cast<CUfunction>(kernel), gpu.stream, gpu.device, 13));
    CHECK(gpu.read(gpu.device) == 13);
    OK(cuLibraryUnload(library));
}

TEST_CASE("a kernel that requires a block takes no other") {
    const Gpu gpu;
    std::string ptx = store_ptx;
    ptx.replace(ptx.find(".maxntid"), 8, ".reqntid");
    CUfunction function = load("store", ptx.c_str());
    CHECK(store(function, gpu.stream, gpu.device, 0, 128) == CUDA_ERROR_INVALID_VALUE);
    OK(store(function, gpu.stream, gpu.device, 0, 256));
}

TEST_CASE("a function's attribute overrides its kernel's, and leaves that as it was") {
    const Gpu gpu;
    constexpr auto shared = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    CUlibrary library = nullptr;
    CUkernel kernel = nullptr;
    CUfunction function = nullptr;
    int bytes = 0;
    OK(cuLibraryLoadData(&library, store_ptx, nullptr, nullptr, 0, nullptr, nullptr, 0));
    OK(cuLibraryGetKernel(&kernel, library, "store"));
    OK(cuKernelGetFunction(&function, kernel));
    OK(cuKernelSetAttribute(shared, 50000, kernel, 0));
    OK(cuFuncGetAttribute(&bytes, shared, function));
    CHECK(bytes == 50000);
    OK(cuFuncSetAttribute(function, shared, 60000));
    OK(cuKernelGetAttribute(&bytes, shared, kernel, 0));
    CHECK(bytes == 50000);
    OK(cuKernelSetAttribute(shared, 55000, kernel, 0));
    OK(cuFuncGetAttribute(&bytes, shared, function));
    CHECK(bytes == 60000);
    OK(cuLibraryUnload(library));
}

TEST_CASE("a library's module cannot be unloaded by itself") {
    const Gpu gpu;
    CUlibrary library = nullptr;
    CUmodule module = nullptr;
    OK(cuLibraryLoadData(&library, store_ptx, nullptr, nullptr, 0, nullptr, nullptr, 0));
    OK(cuLibraryGetModule(&module, library));
    CHECK(cuModuleUnload(module) == CUDA_ERROR_NOT_PERMITTED);
    OK(cuLibraryUnload(library));
}

TEST_CASE("unloading a module waits for the context's work") {
    const Gpu gpu;
    CUmodule module = nullptr;
    OK(cuModuleLoadData(&module, store_ptx));
    const Gate gate(gpu, gpu.stream);
    const auto opener = gate.open_soon();
    OK(cuModuleUnload(module));
    CHECK(gate.is_open());
}

TEST_CASE("bad images are refused") {
    const Gpu gpu;
    CUmodule module = nullptr;
    CHECK(cuModuleLoadData(&module, "this is no kernel at all") != CUDA_SUCCESS);
    CHECK(cuModuleLoadData(&module, ".version 7.0\n.target sm_70\n.entry cut(.param") ==
          CUDA_ERROR_INVALID_PTX);
    CHECK(cuModuleLoadData(&module, ".version 9.9\n.target sm_70\n.address_size 64\n") ==
          CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
}

TEST_CASE("PTX must be ASCII, and keep to what its version has") {
    const Gpu gpu;
    CHECK(load_ptx("7.0", "sm_70 // caf\xc3\xa9") == CUDA_ERROR_INVALID_PTX);
    CHECK(load_ptx("6.0", "sm_75") == CUDA_ERROR_INVALID_PTX);
    OK(load_ptx("8.0", "sm_70", ".param .b8 all[4096]"));
    CHECK(load_ptx("8.0", "sm_70", ".param .b8 all[4353]") == CUDA_ERROR_INVALID_PTX);
    int driver = 0, major = 0;
    OK(cuDriverGetVersion(&driver));
    if (driver >= 12010) {
        OK(load_ptx("8.1", "sm_70", ".param .b8 all[32764]"));
        CHECK(load_ptx("8.1", "sm_70", ".param .b8 all[40000]") == CUDA_ERROR_INVALID_PTX);
    }
    OK(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
    if (major == 9) {
        CHECK(load_ptx("7.0", "sm_90") == CUDA_ERROR_INVALID_PTX);
        OK(load_ptx("7.8", "sm_90"));
        CHECK(load_ptx("7.8", "sm_90a") == CUDA_ERROR_INVALID_PTX);
        OK(load_ptx("8.0", "sm_90a"));
    }
}

TEST_CASE("PTX for one architecture or family loads on no other") {
    ON_MACHINE("FERROCU_SIM_GPUS=b200,rtx5090", "FERROCU_SIM_DRIVER=13.0");
    for (const int ordinal : {0, 1}) {
        const Gpu gpu(ordinal);
        OK(load_ptx("8.0", "sm_90"));
        CHECK(load_ptx("8.0", "sm_90a") == CUDA_ERROR_INVALID_PTX);
        CHECK((load_ptx("8.8", "sm_100f") == CUDA_SUCCESS) == (ordinal == 0));
    }
}

TEST_CASE("a stand-in must stay in bounds") {
    SIMULATOR_ONLY();
    const Gpu gpu(0);
    OK(store(load("store", "\177ELF"), gpu.stream, gpu.device + Gpu::bytes - 2, 0));
    CHECK(cuStreamSynchronize(gpu.stream) == CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_CASE("copies cross GPUs freely, and kernels only with peer access") {
    SIMULATOR_ONLY();
    if (test::is_child()) {
        return reach_a_peer();
    }
    const auto outcome =
        test::run_this_case({"FERROCU_SIM_GPUS=h100,a100", "FERROCU_SIM_PEERS=0>1"});
    test::expect_success(outcome);
    CHECK(outcome.says("kernel store cannot reach it"));
}
