// The smallest profiler: NVTX loads it by NVTX_INJECTION64_PATH, and it prints each event.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstdio>

namespace {

thread_local int depth = 0;

void print(const char* what, const nvtxEventAttributes_t& event) {
    const bool is_valid = event.version == NVTX_VERSION && event.size == sizeof event &&
                          event.messageType == NVTX_MESSAGE_TYPE_ASCII;
    std::printf("%s %d [%s]", what, depth, is_valid ? event.message.ascii : "malformed");
    if (event.colorType == NVTX_COLOR_ARGB) {
        std::printf(" %08x", event.color);
    }
    std::printf("\n");
}

int push(const nvtxEventAttributes_t* event) {
    print("push", *event);
    return depth++;
}

int pop() {
    std::printf("pop %d\n", --depth);
    return depth;
}

void mark(const nvtxEventAttributes_t* event) {
    print("mark", *event);
}

/// A domain's handle is its name.
nvtxDomainHandle_t create_domain(const char* name) {
    return reinterpret_cast<nvtxDomainHandle_t>(const_cast<char*>(name));
}

int push_in(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* event) {
    std::printf("%s: ", reinterpret_cast<const char*>(domain));
    print("push", *event);
    return 0;
}

int pop_in(nvtxDomainHandle_t domain) {
    std::printf("%s: pop\n", reinterpret_cast<const char*>(domain));
    return 0;
}

} // namespace

// NOLINTNEXTLINE(readability-identifier-naming): NVTX looks for this name
extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
    const auto* callbacks =
        static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
    NvtxFunctionTable slots = nullptr;
    unsigned count = 0;
    if (callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &slots, &count) == 0) {
        return 0;
    }
    *slots[NVTX_CBID_CORE_RangePushEx] = reinterpret_cast<NvtxFunctionPointer>(push);
    *slots[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
    *slots[NVTX_CBID_CORE_MarkEx] = reinterpret_cast<NvtxFunctionPointer>(mark);
    if (callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &slots, &count) == 0) {
        return 0;
    }
    *slots[NVTX_CBID_CORE2_DomainCreateA] = reinterpret_cast<NvtxFunctionPointer>(create_domain);
    *slots[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(push_in);
    *slots[NVTX_CBID_CORE2_DomainRangePop] = reinterpret_cast<NvtxFunctionPointer>(pop_in);
    return 1;
}
