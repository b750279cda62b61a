// Usage: run_forms PTX. Prints a line of results for each kernel that forms.py wrote.
#include <cuda.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

namespace {

void must(CUresult code, const std::string& what) {
    if (code != CUDA_SUCCESS) {
        std::fprintf(stderr, "%s failed with error %d\n", what.c_str(), static_cast<int>(code));
        std::exit(1);
    }
}

void run(CUmodule module, const std::string& name, unsigned rows) {
    std::vector<unsigned long long> results(rows);
    const std::size_t bytes = rows * sizeof results[0];
    CUfunction kernel = nullptr;
    CUdeviceptr on_device = 0;
    std::array<void*, 1> arguments{&on_device};
    must(cuModuleGetFunction(&kernel, module, name.c_str()), name);
    must(cuMemAlloc(&on_device, bytes), name);
    must(cuLaunchKernel(kernel, rows / 32, 1, 1, 32, 1, 1, 0, nullptr, arguments.data(), nullptr),
         name);
    must(cuMemcpyDtoH(results.data(), on_device, bytes), name);
    must(cuMemFree(on_device), name);
    for (const unsigned long long bits : results) {
        std::printf("%llx ", bits);
    }
    std::puts("");
}

} // namespace

int main(int count, char** arguments) {
    const char* path = count == 2 ? arguments[1] : "";
    CUcontext context = nullptr;
    CUmodule module = nullptr;
    must(cuInit(0), "starting the driver");
    must(cuDevicePrimaryCtxRetain(&context, 0), "opening GPU 0");
    must(cuCtxSetCurrent(context), "opening GPU 0");
    must(cuModuleLoad(&module, path), "loading the PTX");
    std::ifstream text(path);
    int number = 0;
    for (std::string line; std::getline(text, line);) {
        if (constexpr std::string_view mark = "// rows: "; line.starts_with(mark)) {
            run(module, "form_" + std::to_string(number++),
                static_cast<unsigned>(std::stoul(line.substr(mark.size()))));
        }
    }
    must(cuModuleUnload(module), "unloading the PTX");
    must(cuDevicePrimaryCtxRelease(0), "closing GPU 0");
}
