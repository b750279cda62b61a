#include <ferrocu/try.hpp>

#include <cuda.h>

import ferrocu.driver.detail;
import ferrocu.tracking;

namespace ferrocu::detail {
namespace {

/// Nothing says when another's capture ends, so the oldest records go once there are this many.
constexpr std::size_t most_foreign_captures = 64;

/// A temporary is nearly always among the last allocations, and looking no further bounds the cost.
constexpr std::size_t most_candidates = 256;

thread_local CaptureRecord* innermost_capture = nullptr;

/// What the stream's next node will depend on.
Result<std::vector<CUgraphNode>> dependencies_of(CUstream stream) {
    auto status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUgraphNode* nodes = nullptr;
    std::size_t count = 0;
    FERROCU_TRY(api().stream_get_capture_info(stream, &status, nullptr, nullptr, &nodes, &count));
    return std::vector<CUgraphNode>(nodes, nodes + count);
}

Region whole_of(Block& block, Access access) noexcept {
    return {block.address, block.size, &block, 0, MemoryKind::device, access, true};
}

} // namespace

std::atomic<unsigned> own_capture_count = 0;

struct CaptureRecord::Table {
    std::mutex mutex;
    std::map<std::uint64_t, std::shared_ptr<CaptureRecord>> own;
    std::map<std::uint64_t, std::shared_ptr<CaptureRecord>> foreign;
};

std::shared_ptr<CaptureRecord> CaptureRecord::start(std::uint64_t id) {
    auto record = std::make_shared<CaptureRecord>(id, true);
    auto& table = process_wide<Table>();
    const std::scoped_lock lock(table.mutex);
    table.own[id] = record;
    record->outer_ = std::exchange(innermost_capture, record.get());
    ++own_capture_count;
    return record;
}

std::shared_ptr<CaptureRecord> CaptureRecord::of(CUstream stream) {
    const auto id = capture_of(stream);
    if (!id) {
        return nullptr;
    }
    auto& table = process_wide<Table>();
    const std::scoped_lock lock(table.mutex);
    if (const auto own = table.own.find(*id); own != table.own.end()) {
        return own->second;
    }
    if (!table.foreign.contains(*id)) {
        // A stream is in one capture at a time, so those that it was in before are over.
        std::erase_if(table.foreign, [&](const auto& entry) {
            const std::scoped_lock held(entry.second->mutex_);
            return !is_special(stream) && entry.second->streams_.contains(stream);
        });
        if (table.foreign.size() == most_foreign_captures) {
            table.foreign.erase(table.foreign.begin());
        }
        table.foreign[*id] = std::make_shared<CaptureRecord>(*id, false);
    }
    return table.foreign[*id];
}

CaptureRecord* CaptureRecord::of_this_thread() noexcept {
    return innermost_capture;
}

CaptureRecord::~CaptureRecord() {
    if (!is_forked_child()) {
        for (const auto& [block, footprint] : held_) {
            unref(*block);
        }
    }
}

Result<> CaptureRecord::depend_on(CUstream stream, const Block& block,
                                  FunctionRef<Point(const Footprint&)> pick) {
    for (const auto& [other, blocks] : streams_) {
        const auto used = other != stream ? blocks.find(&block) : blocks.end();
        const Point point = used != blocks.end() ? pick(used->second) : 0;
        if (point == 0) {
            continue;
        }
        std::vector<CUgraphNode> added = nodes_[point - 1];
        const auto known = FERROCU_TRY(dependencies_of(stream));
        for (CUgraphNode node : known) {
            std::erase(added, node);
        }
        if (!added.empty()) {
            FERROCU_TRY(api().stream_update_capture_dependencies(
                stream, added.data(), added.size(), CU_STREAM_ADD_CAPTURE_DEPENDENCIES));
        }
    }
    return {};
}

Result<> CaptureRecord::order(CUstream stream, std::span<const Region> regions) {
    const std::scoped_lock lock(mutex_);
    for (const Region& region : regions) {
        if (region.block != nullptr) {
            FERROCU_TRY(depend_on(stream, *region.block, [&](const Footprint& footprint) {
                return footprint.conflict(for_ordering(region));
            }));
        }
    }
    return {};
}

void CaptureRecord::add_held(const Region& region) {
    const auto [entry, is_new] = held_.try_emplace(region.block);
    entry->second.add(region, 1);
    if (is_new) {
        ++region.block->holders;
    }
}

Result<> CaptureRecord::record(CUstream stream, std::span<const Region> regions) {
    auto nodes = dependencies_of(stream);
    const std::scoped_lock lock(mutex_);
    nodes_.push_back(nodes ? std::move(*nodes) : std::vector<CUgraphNode>());
    for (const Region& region : regions) {
        if (region.block != nullptr) {
            const Region ordered = for_ordering(region);
            streams_[stream][region.block].add(ordered, nodes_.size());
            has_unordered = has_unordered || (ordered.access == Access::none && ordered.bytes != 0);
            if (is_own()) {
                add_held(region);
            }
        }
    }
    return nodes ? Result<>() : fail(std::move(nodes.error()));
}

void CaptureRecord::hold(Block& block, const Source& source) {
    const std::scoped_lock lock(mutex_);
    // The user's own work in the capture may use any of it, by its address.
    add_held(whole_of(block, Access::unbounded));
    block.was_written = block.may_be_written = false;
    ++block.use_version;
    allocated_.push_back({&block, block.generation, source});
}

bool CaptureRecord::holds(Block& block) {
    const std::scoped_lock lock(mutex_);
    return held_.contains(&block);
}

Result<Block*> CaptureRecord::reuse(const Source& source, std::size_t bytes) {
    Block* block = nullptr;
    {
        const std::scoped_lock lock(mutex_);
        const auto end = allocated_.rbegin() +
                         static_cast<std::ptrdiff_t>(std::min(allocated_.size(), most_candidates));
        const auto found = std::find_if(allocated_.rbegin(), end, [&](const Allocated& each) {
            const Block& old = *each.block;
            // What was written from outside is an input of the graph, and must stay.
            return each.source == source && old.generation != each.generation && old.holders == 1 &&
                   !old.is_revoked && !old.may_be_written && bytes <= old.size &&
                   old.size <= std::max(2 * bytes, 64 * kib);
        });
        if (found == end) {
            return nullptr;
        }
        block = found->block;
        FERROCU_TRY(depend_on(source.stream, *block,
                              [](const Footprint& footprint) { return footprint.latest(); }));
        allocated_.erase(std::prev(found.base()));
        allocated_.push_back({block, block->generation, source});
        shared_.insert(block);
        block->is_unordered = false;
        ++block->holders;
    }
    UniqueBlock owned(block);
    // Other streams that use the new buffer must come after all the work on the old one.
    FERROCU_TRY(record(source.stream, std::array{whole_of(*block, Access::write)}));
    return owned.release();
}

std::vector<Region> CaptureRecord::stop() {
    if (auto& table = process_wide<Table>(); innermost_capture == this) {
        const std::scoped_lock lock(table.mutex);
        table.own.erase(id_);
        innermost_capture = outer_;
        --own_capture_count;
    }
    const std::scoped_lock lock(mutex_);
    nodes_ = {};
    streams_ = {};
    allocated_ = {};
    std::vector<Region> regions;
    for (const auto& [block, footprint] : held_) {
        footprint.list(whole_of(*block, Access::none), regions);
    }
    return regions;
}

Result<> CaptureRecord::check_shared() {
    for (const Block* block : shared_) {
        if (was_launched_ ? block->was_written : block->may_be_written) [[unlikely]] {
            return fail(ErrorKind::capture, "launch a graph",
                        concat("the buffer at ", format_address(block->address),
                               " was written outside the graph, whose temporaries would overwrite "
                               "it; allocate it before the capture"));
        }
    }
    was_launched_ = true;
    return {};
}

} // namespace ferrocu::detail
