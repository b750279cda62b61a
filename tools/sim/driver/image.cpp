#include "image.hpp"

#include "core/device.hpp"

#include <algorithm>
#include <climits>
#include <cstring>

#include <ferrocu/support.hpp>

namespace ferrocu::sim {
namespace {

using detail::FatbinMember;
using ProgramPtr = std::shared_ptr<const ptx::Program>;

constexpr const char* add_ptx =
    "build it with PTX too, as by nvcc's -arch=sm_XX or -gencode arch=compute_XX,code=compute_XX, "
    "or with no \"-real\" in CMAKE_CUDA_ARCHITECTURES";

constexpr std::string_view wrapper_magic = "\xb1\x43\x62\x46";

/// What nvcc puts round a fatbin. Version 2 also lists those that nvlink was given.
struct Wrapper {
    int magic;
    int version;
    const void* fatbin;
    const void* const* linked;
};

int newest_ptx(int driver) {
    const int minor = driver % 1000 / 10;
    return driver >= 13000 ? 90 + minor : 80 + (minor <= 5 ? minor : minor - 1);
}

std::string describe(const ptx::SyntaxError& error) {
    return "line " + std::to_string(error.line) + " of the PTX cannot be read: " + error.cause;
}

/// For the newest architecture that every GPU has, or else for the oldest. Linked code has several.
std::vector<FatbinMember> choose_ptx(const void* fatbin) {
    int gpu = INT_MAX;
    for (std::size_t device = 0; device < state().devices.size(); ++device) {
        gpu = std::min(gpu, architecture(static_cast<CUdevice>(device)));
    }
    const auto rank = [&](const FatbinMember& member) {
        const auto wanted = static_cast<std::int64_t>(member.architecture);
        return wanted <= gpu ? wanted : -wanted;
    };
    detail::FatbinHeader header{};
    std::memcpy(&header, fatbin, sizeof header);
    std::vector<FatbinMember> best;
    for (const FatbinMember& member : detail::fatbin_members(
             {static_cast<const char*>(fatbin), header.header_size + header.size})) {
        if (member.kind != FatbinMember::ptx) {
            continue;
        }
        if (best.empty() || rank(member) > rank(best[0])) {
            best = {member};
        } else if (member.architecture == best[0].architecture && member.flags == best[0].flags) {
            best.push_back(member);
        }
    }
    return best;
}

/// A fatbin loads whatever its PTX is like, since a GPU would use its machine code.
void read_fatbins(const std::vector<const void*>& fatbins, Module& module) {
    std::vector<FatbinMember> members;
    std::string packed;
    for (const void* fatbin : fatbins) {
        for (const FatbinMember& member : choose_ptx(fatbin)) {
            packed += members.emplace_back(member).payload;
        }
    }
    module.why_no_code = std::string("its fatbin has no PTX; ") + add_ptx;
    // Each context loads ferrocu's own kernels anew.
    static auto* const recent = new std::map<std::string, ProgramPtr>;
    if (const auto known = recent->find(packed); known != recent->end() || members.empty()) {
        module.program = members.empty() ? nullptr : known->second;
        return;
    }
    std::vector<std::string> texts;
    for (const FatbinMember& member : members) {
        const auto text = detail::unpack(member);
        if (!text) {
            module.why_no_code =
                "its PTX is damaged, is over 256 MiB, or needs libzstd.so.1 or liblz4.so.1";
            return;
        }
        texts.push_back(text->substr(0, text->find('\0')));
    }
    try {
        module.program = std::make_shared<ptx::Program>(std::move(texts));
    } catch (const ptx::SyntaxError& error) {
        module.why_no_code = describe(error);
        return;
    }
    if (recent->size() == 8) {
        recent->clear();
    }
    recent->emplace(std::move(packed), module.program);
}

void read_text(const char* text, Module& module) {
    require(std::strstr(text, ".version") != nullptr, CUDA_ERROR_INVALID_IMAGE);
    try {
        module.program = std::make_shared<ptx::Program>(std::vector<std::string>{text});
    } catch (const ptx::SyntaxError& error) {
        explain_and_fail(CUDA_ERROR_INVALID_PTX, describe(error));
    }
    module.is_text = true;
    require(module.program->units[0].version <= newest_ptx(state().settings.driver),
            CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
}

} // namespace

int architecture(CUdevice device) {
    const Model& model = *device_at(device).model;
    return 10 * model.major + model.minor;
}

bool is_whole_image(std::string_view bytes) {
    detail::FatbinHeader header{};
    bytes.copy(reinterpret_cast<char*>(&header), sizeof header);
    return !bytes.starts_with(wrapper_magic) &&
           (!bytes.starts_with(detail::fatbin_magic) ||
            (bytes.size() >= std::max<std::size_t>(sizeof header, header.header_size) &&
             header.size <= bytes.size() - header.header_size));
}

std::shared_ptr<Module> read_image(const void* image) {
    require(image != nullptr);
    const auto* text = static_cast<const char*>(image);
    const auto starts_with = [&](std::string_view magic) {
        return std::strncmp(text, magic.data(), magic.size()) == 0;
    };
    auto module = std::make_shared<Module>();
    if (starts_with("\177ELF") || (starts_with("\177TileIR") && driver_is_at_least(13010))) {
        module->why_no_code = std::string("its image is machine code or Tile IR; ") + add_ptx;
    } else if (starts_with(detail::fatbin_magic)) {
        read_fatbins({image}, *module);
    } else if (starts_with(wrapper_magic)) {
        const auto& wrapper = *static_cast<const Wrapper*>(image);
        std::vector<const void*> fatbins;
        for (auto* each = wrapper.version == 2 ? wrapper.linked : nullptr;
             each != nullptr && *each != nullptr; ++each) {
            fatbins.push_back(*each);
        }
        read_fatbins(fatbins.empty() ? std::vector{wrapper.fatbin} : fatbins, *module);
    } else {
        read_text(text, *module);
    }
    return module;
}

} // namespace ferrocu::sim
