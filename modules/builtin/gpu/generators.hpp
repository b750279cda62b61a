// What each thread of the fill, series, random and reorder kernels does. The simulator runs this
// same code, so it gives the same bits as a GPU.
#pragma once

#include "portable.hpp"

namespace ferrocu::gpu {

/// Bytes to write, seen as the aligned chunks that they touch.
struct Target {
    U64 address;
    U64 bytes;

    /// How far into the first chunk they start.
    FERROCU_PORTABLE U64 skew() const { return address % chunk_size; }
    FERROCU_PORTABLE U64 chunks() const { return (skew() + bytes + chunk_size - 1) / chunk_size; }
};

constexpr U64 longest_table = 64;

/// The grid's thread count is a multiple of `period`, so each thread writes one value throughout.
struct Fill {
    Target to;
    /// Chunk `i` of the target is chunk `i % period` of the table.
    U64 period;
    /// Where the table is, or 0 if it is here.
    U64 table_address;
    Chunk table[longest_table];
};

/// In this and `Random`, a number is a 64-bit integer or the bits of a double, and `size` is that
/// of the elements.
struct Series {
    Target to;
    U64 start;
    U64 step;
    U32 size;
    bool is_floating;
};

struct Random {
    Target to;
    U64 key;
    U64 low;
    U64 high;
    /// 2^64 modulo the count of integers to choose from: the draws that would favour some of them.
    U64 surplus;
    U32 size;
    bool is_floating;
};

struct Reorder {
    U64 from;
    U64 indices;
    U64 to;
    U64 count;
    /// The elements on the side that is indexed.
    U64 limit;
    /// An element is moved as this many aligned words.
    U64 words;
    U32 word_size;
    U32 index_size;
    bool is_signed;
    bool is_scatter;
    /// Where the `BadIndices` are, or 0 if an index that is out of range is skipped.
    U64 failures;
    U64 origin;
};

/// An index that was out of range.
struct BadIndex {
    /// Made from `origin` and `to`, and 0 while the entry is free.
    U64 key;
    U64 origin;
    U64 is_complete;
    U64 position;
    U64 magnitude;
    U64 limit;
    U64 to;
    U64 to_bytes;
    bool is_negative;
    bool is_scatter;
};

/// One for each output of a stream or a graph that has met any since the host last looked.
struct BadIndices {
    U64 has_any;
    U64 was_full;
    BadIndex entries[63];
};

template <class To, class From>
FERROCU_PORTABLE To bits_as(From from) {
    To to;
    __builtin_memcpy(&to, &from, sizeof to);
    return to;
}

// Spelled out wherever a product meets a sum, so that no compiler has a choice of how to round.
FERROCU_PORTABLE double fused(double left, double right, double added) {
#ifdef __CUDACC__
    return __fma_rn(left, right, added);
#else
    return __builtin_fma(left, right, added);
#endif
}

FERROCU_PORTABLE U64 high_product(U64 left, U64 right) {
#ifdef __CUDACC__
    return __umul64hi(left, right);
#else
    return static_cast<U64>(static_cast<__uint128_t>(left) * right >> 64U);
#endif
}

/// Writes `make(i)` to this thread's chunks. Only the first and last of all can be partial.
template <class Make>
FERROCU_PORTABLE void write_chunks(const Target& to, U8* data, Thread thread, const Make& make) {
    const U64 skew = to.skew();
    const U64 chunks = to.chunks();
    FERROCU_ROLLED
    for (U64 i = thread.first; i < chunks; i += thread.stride) {
        const Chunk chunk = make(i);
        // Before the target this wraps, and so counts as beyond it.
        const U64 offset = i * chunk_size - skew;
        if (offset < to.bytes && offset + chunk_size <= to.bytes) {
            store(chunk, data + offset);
            continue;
        }
        FERROCU_ROLLED
        for (U32 byte = 0; byte < chunk_size; ++byte) {
            if (offset + byte < to.bytes) {
                data[offset + byte] =
                    static_cast<U8>((byte < 8 ? chunk.low : chunk.high) >> byte % 8 * 8);
            }
        }
    }
}

/// Sets element `first + k` to `make(first, k)`. `first` is negative in a partial first chunk.
template <class T, class Make>
FERROCU_PORTABLE void write_elements(const Target& to, U8* data, Thread thread, const Make& make) {
    constexpr U32 per_chunk = chunk_size / sizeof(T);
    write_chunks(to, data, thread, [&](U64 chunk) {
        const auto first = static_cast<long long>(chunk * per_chunk - to.skew() / sizeof(T));
        U32 words[4] = {};
        for (U32 k = 0; k < per_chunk; ++k) {
            const T value = make(first, k);
            if constexpr (sizeof(T) == 8) {
                words[k + k] = static_cast<U32>(value);
                words[k + k + 1] = static_cast<U32>(value >> 32U);
            } else {
                words[k * sizeof(T) / 4] |= U32{value} << k * sizeof(T) % 4 * 8;
            }
        }
        return Chunk{words[0] | U64{words[1]} << 32U, words[2] | U64{words[3]} << 32U};
    });
}

/// Sets integer `i`, of any size, to the low bits of `make(i)`.
template <class Make>
FERROCU_PORTABLE void write_integers(const Target& to, U32 size, U8* data, Thread thread,
                                     const Make& make) {
    const auto write = [&](auto zero) {
        using T = decltype(zero);
        write_elements<T>(to, data, thread, [&](long long first, U32 k) {
            return static_cast<T>(make(static_cast<U64>(first) + k));
        });
    };
    switch (size) {
    case 1: return write(U8{});
    case 2: return write(U16{});
    case 4: return write(U32{});
    default: return write(U64{});
    }
}

/// Writes floats or doubles. `make` takes a zero of the type, `first` and `k`.
template <class Make>
FERROCU_PORTABLE void write_reals(const Target& to, U32 size, U8* data, Thread thread,
                                  const Make& make) {
    if (size == 4) {
        write_elements<U32>(to, data, thread, [&](long long first, U32 k) {
            return bits_as<U32>(make(0.0F, first, k));
        });
    } else {
        write_elements<U64>(to, data, thread, [&](long long first, U32 k) {
            return bits_as<U64>(make(0.0, first, k));
        });
    }
}

FERROCU_PORTABLE void fill(const Fill& job, const U8* table, U8* data, Thread thread) {
    const U64 row = job.period == 1 ? 0 : thread.first % job.period;
    const Chunk chunk =
        job.table_address != 0 ? load<Chunk>(table + row * chunk_size) : job.table[row];
    write_chunks(job.to, data, thread, [&](U64) { return chunk; });
}

FERROCU_PORTABLE void series(const Series& job, U8* data, Thread thread) {
    if (!job.is_floating) {
        write_integers(job.to, job.size, data, thread,
                       [&](U64 i) { return job.start + i * job.step; });
        return;
    }
    write_reals(job.to, job.size, data, thread, [&](auto zero, long long first, U32 k) {
        // Converting is slow, so it is done once for a chunk. The sum is exact.
        const double i = static_cast<double>(first) + k;
        return static_cast<decltype(zero)>(
            fused(i, bits_as<double>(job.step), bits_as<double>(job.start)));
    });
}

// SplitMix64 (Steele, Lea and Flood, 2014), whose n-th output needs none of those before it.
constexpr U64 golden_gamma = 0x9e3779b97f4a7c15;

FERROCU_PORTABLE U64 mix(U64 bits) {
    bits = (bits ^ bits >> 30U) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27U) * 0x94d049bb133111eb;
    return bits ^ bits >> 31U;
}

FERROCU_PORTABLE U64 draw(const Random& job, U64 i) {
    return mix(job.key + (i + 1) * golden_gamma);
}

/// Lemire's method: multiply, and draw again in the rare case that would be biased.
FERROCU_OUT_OF_LINE U64 choose(U64 bits, U64 choices, U64 surplus) {
    for (U64 state = bits; bits * choices < surplus;) {
        state += golden_gamma;
        bits = mix(state);
    }
    return choices == 0 ? bits : high_product(bits, choices);
}

FERROCU_PORTABLE void random(const Random& job, U8* data, Thread thread) {
    if (!job.is_floating) {
        write_integers(job.to, job.size, data, thread, [&](U64 i) {
            return job.low + choose(draw(job, i), job.high - job.low + 1, job.surplus);
        });
        return;
    }
    const auto low = bits_as<double>(job.low);
    const auto high = bits_as<double>(job.high);
    write_reals(job.to, job.size, data, thread, [&](auto zero, long long first, U32 k) {
        using T = decltype(zero);
        const double part =
            static_cast<double>(draw(job, static_cast<U64>(first) + k) >> 11U) * 0x1p-53;
        // With no `high - low`, which could overflow.
        const auto value = static_cast<T>(fused(part, high, fused(-part, low, low)));
        // What rounds up to `high` makes good the half step that `low` lacks.
        return value >= static_cast<T>(low) && value < static_cast<T>(high) ? value
                                                                            : static_cast<T>(low);
    });
}

/// A negative index is extended to 64 bits, which puts it beyond any array.
FERROCU_PORTABLE U64 index_at(const Reorder& job, const U8* indices, U64 i) {
    const U8* at = indices + i * job.index_size;
    const U64 index = job.index_size == 1   ? load<U8>(at)
                      : job.index_size == 2 ? load<U16>(at)
                      : job.index_size == 4 ? load<U32>(at)
                                            : load<U64>(at);
    return job.is_signed && index >> (8 * job.index_size - 1) != 0
               ? index | ~U64{0} << (8 * job.index_size - 1)
               : index;
}

/// Leaves the index in the table, unless there is one for the same origin and output.
FERROCU_PORTABLE void report(const Reorder& job, U64 position, U64 index, BadIndices& table) {
    const U64 key = mix(mix(job.origin) + job.to) | 1U;
    FERROCU_ROLLED
    for (BadIndex& entry : table.entries) {
        // Read first, since an atomic on host memory is slow, and every thread may come here.
        U64 owner = load_shared(entry.key);
        owner = owner != 0 ? owner : claim_shared(entry.key, key);
        if (owner == 0) {
            entry.origin = job.origin;
            entry.position = position;
            entry.is_negative = job.is_signed && index >> 63U != 0;
            entry.magnitude = entry.is_negative ? 0 - index : index;
            entry.limit = job.limit;
            entry.to = job.to;
            entry.to_bytes = (job.is_scatter ? job.limit : job.count) * job.words * job.word_size;
            entry.is_scatter = job.is_scatter;
            store_shared(entry.is_complete, 1);
            store_shared(table.has_any, 1);
        }
        if (owner == 0 || owner == key) {
            return;
        }
    }
    store_shared(table.was_full, 1);
    store_shared(table.has_any, 1);
}

FERROCU_PORTABLE void reorder(const Reorder& job, const U8* from, const U8* indices, U8* to,
                              U8* failures, Thread thread) {
    U64 first_bad = job.count;
    FERROCU_ROLLED
    for (U64 word = thread.first; word < job.count * job.words; word += thread.stride) {
        const U64 i = job.words == 1 ? word : word / job.words;
        const U64 index = index_at(job, indices, i);
        const bool is_there = index < job.limit;
        first_bad = is_there || first_bad < i ? first_bad : i;
        const U64 in_order = word * job.word_size;
        const U64 indexed = (word + (index - i) * job.words) * job.word_size;
        const auto move = [&](auto value) {
            if (is_there) {
                value = load<decltype(value)>(from + (job.is_scatter ? in_order : indexed));
            }
            if (is_there || !job.is_scatter) {
                store(value, to + (job.is_scatter ? indexed : in_order));
            }
        };
        switch (job.word_size) {
        case 1: move(U8{}); break;
        case 2: move(U16{}); break;
        case 4: move(U32{}); break;
        case 8: move(U64{}); break;
        default: move(Chunk{});
        }
    }
    if (first_bad != job.count && job.failures != 0) {
        report(job, first_bad, index_at(job, indices, first_bad),
               *reinterpret_cast<BadIndices*>(failures));
    }
}

} // namespace ferrocu::gpu
