module;

#include <ferrocu/try.hpp>

#include <cstdlib>
#include <stdexcept>

module ferrocu.array;

import ferrocu.std;
import ferrocu.error;
import ferrocu.stream;
import ferrocu.memory;
import ferrocu.transfer;

extern "C++" namespace ferrocu::detail {
namespace {

/// Below this, `malloc` often has memory that is already there, which beats any fresh page.
constexpr std::size_t least_paged = 2 * huge_page;

} // namespace

void HostBytes::Free::operator()(void* data) const noexcept {
    std::free(data);
}

Result<HostBytes> HostBytes::allocate(std::size_t bytes, std::size_t alignment) {
    HostBytes memory;
    if (bytes >= least_paged) {
        // Whole huge pages, since a ragged end would take a fault for every 4 KiB.
        memory.large_ = FERROCU_TRY(HostPages::map(round_up(bytes, huge_page)));
        // A copy's workers take neighbouring pieces, so they would all clear the same page.
        if (staging_threads().value_or(0) > 1) {
            memory.large_.populate(std::nullopt);
        }
    } else if (bytes != 0) {
        const std::size_t step = std::max(alignment, sizeof(void*));
        memory.small_.reset(std::aligned_alloc(step, round_up(bytes, step)));
        if (!memory.small_) {
            return fail(ErrorKind::out_of_memory,
                        concat("allocate ", format_size(bytes), " on the host"), "out of memory");
        }
    }
    return memory;
}

Result<> check_host_access(const Stream& stream, const Region& region, const char* action) {
    FERROCU_TRY(check_alive({&region, 1}));
    if (region.bytes != 0 && FERROCU_TRY(stream.is_capturing())) {
        return fail(ErrorKind::capture, concat(action, " ", format_size(region.bytes)),
                    "it needs the host, and the stream is being captured");
    }
    return {};
}

Result<> contain(std::string_view operation, const std::function<Result<>()>& work) {
    try {
        return work();
    } catch (const std::bad_alloc&) {
        return fail(ErrorKind::out_of_memory, operation, "out of memory on the host");
    } catch (const std::length_error&) {
        return fail(ErrorKind::out_of_memory, operation, "the container cannot hold that much");
    } catch (const std::exception& thrown) {
        return fail(ErrorKind::other, operation, thrown.what());
    }
}

} // namespace ferrocu::detail
