#include "machine.hpp"
#include "instance.hpp"

#include "core/background.hpp"
#include "core/device.hpp"
#include "core/order.hpp"
#include "core/region.hpp"
#include "core/scheduler.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>

namespace ferrocu::sim {
namespace {

using Seconds = std::chrono::duration<double>;

CUresult code_of(ptx::Outcome::Kind kind) {
    using enum ptx::Outcome::Kind;
    switch (kind) {
    case illegal_address:
    case stack_overflow: return CUDA_ERROR_ILLEGAL_ADDRESS;
    case misaligned_address: return CUDA_ERROR_MISALIGNED_ADDRESS;
    case illegal_instruction: return CUDA_ERROR_ILLEGAL_INSTRUCTION;
    case assertion: return CUDA_ERROR_ASSERT;
    case trap: return CUDA_ERROR_LAUNCH_FAILED;
    default: return CUDA_ERROR_LAUNCH_TIMEOUT;
    }
}

/// One launch, and its view of the GPU.
class RunningKernel final : public ptx::Machine {
public:
    RunningKernel(ContextPtr context, std::uint64_t id) : context_(std::move(context)), id_(id) {}
    RunningKernel(const RunningKernel&) = delete;
    RunningKernel& operator=(const RunningKernel&) = delete;

    ~RunningKernel() override {
        if (workspace_) {
            state().regions.erase(workspace_->base);
        }
    }

    /// Says whether it has ended.
    bool resume(const ptx::Kernel& kernel, const ptx::Launch& wanted) {
        const bool has_paused = run_ != nullptr;
        if (!has_paused) {
            start(kernel, wanted);
        }
        paused_since_ = has_paused ? std::min(paused_since_, last_pause_) : paused_since_;
        const ptx::Outcome outcome = run_->resume();
        last_pause_ = next_id();
        using enum ptx::Outcome::Kind;
        if (outcome.kind == finished || outcome.kind == busy) {
            waited_ = {};
            return outcome.kind == finished;
        }
        if (outcome.kind == waiting && !has_waited_too_long()) {
            return false;
        }
        explain_and_fail(code_of(outcome.kind),
                         (outcome.kind == waiting ? "after the time that --timeout allows, " : "") +
                             outcome.text);
    }

    std::optional<ptx::Memory> memory_at(ptx::U64 address) override {
        Region* region = region_at(address);
        if (region == nullptr) {
            const ptx::U64 page = address - address % page_size();
            std::byte* data = translate_address(page, page_size(), context_.get());
            return data != nullptr ? std::optional(ptx::Memory{page, page + page_size(), data, true,
                                                               false, nullptr})
                                   : std::nullopt;
        }
        const std::optional<Range> range = usable_part(*region, address, id_);
        if (!range || !region->usable || !visible_to(*region, *context_)) {
            return std::nullopt;
        }
        const ptx::U64 begin = std::max<ptx::U64>(range->begin, region->base);
        return ptx::Memory{begin,
                           std::min<ptx::U64>(range->end, region->end()),
                           region->data + (begin - region->base),
                           permits(*region, context_->device, Use::write),
                           state().settings.races != Response::ignore,
                           state().regions.at(region->base)};
    }

    std::string describe(ptx::U64 address) override {
        const Region* region = region_at(address);
        return describe_address(address, id_) +
               (region == nullptr ? ""
                : !region->usable ? ", which its stream has freed or has yet to allocate"
                : !visible_to(*region, *context_)
                    ? ", which is another context's, with no peer access"
                    : "");
    }

    std::optional<std::string> find_race(const ptx::Memory& memory, Range range, Touch touch,
                                         Range& clear) override {
        return sim::find_race(*static_cast<Region*>(memory.owner.get()), range, touch, clear);
    }

    ptx::U64 read_clock() override { return state().clock += 1000; }

    void record(const ptx::Memory& memory, Touch touch, std::vector<Range> ranges,
                std::string first) override {
        auto* region = static_cast<Region*>(memory.owner.get());
        if (region == nullptr) {
            return;
        }
        // Each access was checked against what came before it, but not against what came in a
        // pause.
        record_use(*region,
                   {touch, std::make_shared<std::vector<Range>>(std::move(ranges)),
                    std::move(first), true},
                   paused_since_);
        if (touch >= Touch::strong_write && !region->on_device()) {
            tell_host(running_operation());
        }
    }

    void report(const std::string& finding) override { report_race(finding); }

    ptx::U64 allocate(std::size_t bytes) override {
        Heap& heap = context_->heap;
        if (bytes == 0 || bytes > heap.size - std::min(heap.used, heap.size)) {
            return 0;
        }
        // With a gap, and the alignment of any type.
        const std::size_t step = round_up(bytes, 16) + 16;
        if (step > heap.addresses_left) {
            const std::size_t more = std::max(step, std::size_t{64} << 20);
            heap.addresses = std::make_shared<Pages>(more, Pages::Access::none);
            heap.addresses_left = more;
        }
        const auto region = std::make_shared<Region>();
        const auto storage = std::make_shared<std::vector<std::byte>>(bytes, ptx::fresh_byte);
        region->base = address_of(heap.addresses->data()) + (heap.addresses_left -= step);
        region->size = bytes;
        region->data = storage->data();
        region->device = context_->device;
        region->context = context_;
        region->addresses = heap.addresses;
        region->storage = storage;
        region->name = heap_name;
        state().regions.emplace(region->base, region);
        heap.used += bytes;
        return region->base;
    }

    bool release(ptx::U64 address) override {
        const Region* region = region_at(address);
        if (region == nullptr || region->base != address || region->name != heap_name) {
            return false;
        }
        region->context->heap.used -= region->size;
        free_region(address);
        return true;
    }

private:
    static constexpr const char* heap_name = "the block from the device's malloc";

    void start(const ptx::Kernel& kernel, ptx::Launch launch) {
        if (launch.workspace != 0) {
            constexpr std::size_t size = 64;
            workspace_ = add_internal_region(context_, size, "the grid's barrier");
            std::memset(workspace_->data, 0, size);
            launch.workspace = workspace_->base;
        }
        run_ = kernel.start(std::move(launch), *this);
    }

    /// Only the time counts in which the program is waiting for it, or asking about it.
    bool has_waited_too_long() {
        const auto now = std::chrono::steady_clock::now();
        if (!is_background_thread()) {
            waited_ += std::min<Seconds>(now - std::exchange(last_try_, now), Seconds(0.1));
        }
        return waited_.count() > state().settings.timeout;
    }

    const ContextPtr context_;
    /// When it was launched, as the ids of all else tell time.
    const std::uint64_t id_;
    RegionPtr workspace_;
    std::unique_ptr<ptx::Run> run_;
    std::uint64_t last_pause_ = 0;
    std::uint64_t paused_since_ = UINT64_MAX;
    Seconds waited_{};
    std::chrono::steady_clock::time_point last_try_ = std::chrono::steady_clock::now();
};

} // namespace

void submit_interpreted(const StreamPtr& stream, const std::shared_ptr<Function>& function,
                        ptx::Launch launch) {
    /// The run is last, since it refers to the kernel, and that to the module's PTX.
    struct Launched {
        std::shared_ptr<Function> function;
        std::shared_ptr<ptx::Kernel> kernel;
        ptx::Launch launch;
        std::shared_ptr<RunningKernel> running;
    };
    launch.finds_races = state().settings.races != Response::ignore;
    Operation operation;
    operation.effect = HostEffect::write;
    operation.bind = [model = Launched{function, decoded_kernel(*function), std::move(launch),
                                       nullptr}](const StreamPtr&, Operation& self) {
        Launched own = model;
        own.launch.seed = state().settings.seed;
        own.launch.number = ++state().launches;
        own.running = std::make_shared<RunningKernel>(model.function->context, self.id);
        self.resume = [own = std::make_shared<Launched>(std::move(own))] {
            return own->running->resume(*own->kernel, own->launch);
        };
    };
    submit(stream, std::move(operation));
}

} // namespace ferrocu::sim
