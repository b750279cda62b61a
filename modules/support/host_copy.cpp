#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#endif

import ferrocu.support;

namespace ferrocu::detail {
namespace {

constexpr std::size_t line = 64;

void copy_portably(const std::byte* from, std::byte* to, std::size_t bytes) noexcept {
    std::memcpy(to, from, bytes);
}

#ifdef __x86_64__

/// The processor's own prefetcher stops at the end of each 4 KiB page, so we ask a page ahead.
constexpr std::size_t read_ahead = 4096;
constexpr std::size_t write_ahead = 2048;

/// Prefetches go past the end of the range. They cannot fault, but a pointer may not be formed.
const char* ahead(const std::byte* at, std::size_t distance) noexcept {
    return reinterpret_cast<const char*>(reinterpret_cast<std::uintptr_t>(at) + distance);
}

[[gnu::target("avx512f")]] void stream_avx512(const std::byte* from, std::byte* to,
                                              std::size_t bytes) noexcept {
    for (std::size_t at = 0; at < bytes; at += line) {
        _mm_prefetch(ahead(from + at, read_ahead), _MM_HINT_T1);
        _mm512_stream_si512(reinterpret_cast<__m512i*>(to + at), _mm512_loadu_si512(from + at));
    }
}

/// Far enough behind the stores that they have landed.
constexpr std::size_t demote_behind = 1024;

template <bool Demotes>
[[gnu::target("avx512f,prfchw,cldemote")]] void cache_avx512(const std::byte* from, std::byte* to,
                                                             std::size_t bytes) noexcept {
    for (std::size_t at = 0; at < bytes; at += line) {
        _mm_prefetch(ahead(from + at, read_ahead), _MM_HINT_T1);
        // Not past the end: those lines are another thread's, and it would have to take them back.
        __builtin_prefetch(to + (at + write_ahead < bytes ? at + write_ahead : at), 1);
        _mm512_store_si512(to + at, _mm512_loadu_si512(from + at));
        if (Demotes && at >= demote_behind) {
            _cldemote(to + at - demote_behind);
        }
    }
    for (std::size_t at = bytes - std::min(bytes, demote_behind); Demotes && at < bytes;
         at += line) {
        _cldemote(to + at);
    }
}

bool has_cldemote() noexcept {
    unsigned eax = 0;
    unsigned ebx = 0;
    unsigned ecx = 0;
    unsigned edx = 0;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_CLDEMOTE) != 0;
}

[[gnu::target("avx2")]] void stream_avx2(const std::byte* from, std::byte* to,
                                         std::size_t bytes) noexcept {
    for (std::size_t at = 0; at < bytes; at += line) {
        _mm_prefetch(ahead(from + at, read_ahead), _MM_HINT_T1);
        const auto* source = reinterpret_cast<const __m256i*>(from + at);
        auto* target = reinterpret_cast<__m256i*>(to + at);
        _mm256_stream_si256(target, _mm256_loadu_si256(source));
        _mm256_stream_si256(target + 1, _mm256_loadu_si256(source + 1));
    }
}

#endif

} // namespace

std::span<const LineCopier> line_copiers() noexcept {
#ifdef __x86_64__
    static constexpr std::array all{
        LineCopier{"AVX-512 and CLDEMOTE", stream_avx512, cache_avx512<false>, cache_avx512<true>},
        LineCopier{"AVX-512", stream_avx512, cache_avx512<false>, stream_avx512},
        LineCopier{"AVX2", stream_avx2, copy_portably, stream_avx2},
        LineCopier{"portable", copy_portably, copy_portably, copy_portably}};
    static const std::size_t best = [] {
        __builtin_cpu_init();
        if (__builtin_cpu_supports("avx512f")) {
            return has_cldemote() ? 0U : 1U;
        }
        return __builtin_cpu_supports("avx2") ? 2U : 3U;
    }();
    return std::span(all).subspan(best);
#else
    static constexpr std::array all{
        LineCopier{"portable", copy_portably, copy_portably, copy_portably}};
    return all;
#endif
}

void copy_host(const std::byte* from, std::byte* to, std::size_t bytes, Stores stores,
               const LineCopier& copier) noexcept {
    // Below a page, the ragged ends and the fence cost more than the lines save.
    if (bytes < 4096) {
        std::memcpy(to, from, bytes);
        return;
    }
    copy_host_piece(from, to, bytes, stores, copier);
    fence_stores();
}

void fence_stores() noexcept {
#ifdef __x86_64__
    _mm_sfence();
#endif
}

void copy_host_piece(const std::byte* from, std::byte* to, std::size_t bytes, Stores stores,
                     const LineCopier& copier) noexcept {
    // A short piece is mostly ragged ends.
    if (bytes < 8 * line) {
        std::memcpy(to, from, bytes);
        return;
    }
    const std::size_t head = -reinterpret_cast<std::uintptr_t>(to) % line;
    const std::size_t body = (bytes - head) / line * line;
    std::memcpy(to, from, head);
    std::memcpy(to + head + body, from + head + body, bytes - head - body);
    const auto copy_lines = stores == Stores::streaming ? copier.streaming
                            : stores == Stores::cached  ? copier.cached
                                                        : copier.shared;
    copy_lines(from + head, to + head, body);
}

} // namespace ferrocu::detail
