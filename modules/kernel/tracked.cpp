module ferrocu.kernel;

import ferrocu.std;
import ferrocu.driver;
import ferrocu.context;
import ferrocu.memory;

extern "C++" namespace ferrocu::detail {
namespace {

/// Owns one block, and ends with it.
class Releaser final : public Owner {
public:
    explicit Releaser(Release job) : job_(std::move(job)) { core = job_.core; }

    void release(Block& block) noexcept override {
        const std::unique_ptr<Releaser> self(this);
        job_.after = take_fences(block);
        recycle(block);
        detail::release(std::move(job_));
    }

private:
    Release job_;
};

} // namespace

Tracked::Tracked(Release job) {
    Block& block = take_block();
    block.owner = new Releaser(std::move(job));
    region_ = {.block = &block, .generation = block.generation, .kind = MemoryKind::device};
}

Tracked::~Tracked() {
    drop(*region_.block);
}

} // namespace ferrocu::detail
