#include <ferrocu/try.hpp>

import ferrocu.stream;
import ferrocu.memory.raw;
import ferrocu.transfer.detail;
import ferrocu.array;

namespace ferrocu::detail {

Result<std::shared_ptr<void>> allocate_on_host(std::size_t bytes, std::size_t alignment,
                                               bool populates) {
    if (bytes >= least_paged) {
        // Whole huge pages, since a ragged end would take a fault for every 4 KiB.
        const auto pages =
            std::make_shared<HostPages>(FERROCU_TRY(map_host_pages(round_up(bytes, huge_page))));
        // A copy's workers take neighbouring chunks, so they would all fault on the same page.
        if (const unsigned threads = staging_threads().value_or(0); populates && threads > 1) {
            pages->populate(std::nullopt, threads);
        }
        return std::shared_ptr<void>(pages, pages->data());
    }
    const std::size_t step = std::max(alignment, sizeof(void*));
    void* data = bytes != 0 ? std::aligned_alloc(step, round_up(bytes, step)) : nullptr;
    if (bytes != 0 && data == nullptr) {
        return fail(host_out_of_memory(bytes));
    }
    return std::shared_ptr<void>(data, std::free);
}

Result<> check_host_access(const Stream& stream, const Region& region, const char* action) {
    FERROCU_TRY(check_alive({&region, 1}));
    if (region.bytes != 0 && FERROCU_TRY(stream.is_capturing())) {
        return fail(ErrorKind::capture, concat(action, " ", format_size(region.bytes)),
                    "it needs the host, and the stream is being captured");
    }
    return {};
}

Result<> download_resizing(const Stream& stream, const Region& from, std::size_t element_size,
                           std::size_t size, const std::function<void*(std::size_t)>& resize) {
    FERROCU_TRY(check_host_access(stream, from, "download"));
    return catch_as_error(concat("download ", format_size(from.bytes)), [&] {
        const std::size_t count = from.bytes / element_size;
        Result<> copied = copy_bytes(
            &stream, from, host_region(resize(std::max(count, size)), from.bytes), element_size);
        resize(copied ? count : size);
        return copied;
    });
}

} // namespace ferrocu::detail
