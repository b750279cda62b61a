// The work of the kernels that copy boxes and batches, and that transpose, for the GPU and for the
// simulator.
// `reach(address, bytes)` gives the pointer for a range, or null if there is none.
#pragma once

#include "portable.hpp"

namespace ferrocu::gpu {

/// A run of a box's rows laid end to end, and the box.
struct BoxWindow {
    U64 packed;
    /// Where the run starts among the box's bytes, and its length.
    U64 offset;
    U64 bytes;
    U64 box;
    U64 width;
    U64 height;
    U64 pitch;
    U64 slice;
    bool is_upload;
};

/// One piece of a batch.
struct alignas(16) Move {
    U64 from;
    U64 to;
    U64 bytes;
    /// Where it is when the batch's pieces are laid end to end.
    U64 offset;
};

enum class Packed : U32 { neither, from, to };

/// A table of moves. One side may be in `packed`, which has the offsets from `begin` to `end`.
struct Moves {
    U64 table;
    U64 count;
    /// How many warps share each move.
    U64 warps;
    U64 packed;
    U64 begin;
    U64 end;
    Packed side;
};

inline constexpr U32 most_axes = 64;

/// Consecutive elements of a column-major array, and the row-major array of some of its rows.
struct Transposition {
    U64 from;
    /// Where the elements start in their array, and how many there are.
    U64 first;
    U64 count;
    U64 to;
    U64 first_row;
    U64 rows;
    /// A power of two, up to a chunk.
    U32 element_size;
    U32 rank;
    U64 shape[most_axes];
};

inline constexpr U64 warp_size = 32;

template <class Word, class Reach>
FERROCU_PORTABLE void move_box_by(const BoxWindow& job, Thread thread, const Reach& reach) {
    for (U64 at = thread.first * sizeof(Word); at < job.bytes; at += thread.stride * sizeof(Word)) {
        const U64 row = (job.offset + at) / job.width;
        U8* packed = reach(job.packed + at, sizeof(Word));
        U8* placed = reach(job.box + row / job.height * job.slice + row % job.height * job.pitch +
                               (job.offset + at - row * job.width),
                           sizeof(Word));
        if (packed == nullptr || placed == nullptr) {
            return;
        }
        store(load<Word>(job.is_upload ? packed : placed), job.is_upload ? placed : packed);
    }
}

template <class Reach>
FERROCU_PORTABLE void move_box(const BoxWindow& job, Thread thread, const Reach& reach) {
    const U64 bits = job.box | job.width | job.pitch | job.slice;
    if (bits % sizeof(Chunk) == 0) {
        move_box_by<Chunk>(job, thread, reach);
    } else if (bits % sizeof(U64) == 0) {
        move_box_by<U64>(job, thread, reach);
    } else if (bits % sizeof(U32) == 0) {
        move_box_by<U32>(job, thread, reach);
    } else {
        move_box_by<U8>(job, thread, reach);
    }
}

/// Words where both sides are aligned, and bytes at the ends.
template <class Word>
FERROCU_PORTABLE void move_run_by(const U8* from, U8* to, U64 bytes, Thread thread) {
    const U64 gap = -reinterpret_cast<U64>(to) % sizeof(Word);
    const U64 head = gap < bytes ? gap : bytes;
    const U64 tail = bytes - (bytes - head) % sizeof(Word);
    for (U64 at = head + thread.first * sizeof(Word); at < tail;
         at += thread.stride * sizeof(Word)) {
        store(load<Word>(from + at), to + at);
    }
    if (thread.first < head) {
        to[thread.first] = from[thread.first];
    }
    if (tail + thread.first < bytes) {
        to[tail + thread.first] = from[tail + thread.first];
    }
}

template <class Reach>
FERROCU_PORTABLE void move_pieces(const Moves& job, Thread thread, const Reach& reach) {
    const U64 team = job.warps * warp_size;
    const U64 index = thread.first / team;
    const U8* entry =
        index < job.count ? reach(job.table + index * sizeof(Move), sizeof(Move)) : nullptr;
    if (entry == nullptr) {
        return;
    }
    auto move = load<Move>(entry);
    if (job.side != Packed::neither) {
        const U64 begin = move.offset > job.begin ? move.offset : job.begin;
        const U64 end = move.offset + move.bytes < job.end ? move.offset + move.bytes : job.end;
        const U64 packed = job.packed + (begin - job.begin);
        move.from = job.side == Packed::from ? packed : move.from + (begin - move.offset);
        move.to = job.side == Packed::to ? packed : move.to + (begin - move.offset);
        move.bytes = end - begin;
    }
    const U8* from = reach(move.from, move.bytes);
    U8* to = reach(move.to, move.bytes);
    if (from == nullptr || to == nullptr) {
        return;
    }
    const Thread member{thread.first % team, team};
    if ((move.from ^ move.to) % sizeof(Chunk) == 0) {
        move_run_by<Chunk>(from, to, move.bytes, member);
    } else if ((move.from ^ move.to) % sizeof(U32) == 0) {
        move_run_by<U32>(from, to, move.bytes, member);
    } else {
        move_run_by<U8>(from, to, move.bytes, member);
    }
}

/// One thread for each element.
template <class Reach>
FERROCU_PORTABLE void transpose(const Transposition& job, Thread thread, const Reach& reach) {
    U64 rest = job.first + thread.first;
    U64 index = rest % job.shape[0] - job.first_row;
    if (thread.first >= job.count || index >= job.rows) {
        return;
    }
    FERROCU_ROLLED
    for (U32 axis = 1; axis < job.rank; ++axis) {
        rest /= job.shape[axis - 1];
        index = index * job.shape[axis] + rest % job.shape[axis];
    }
    const U8* from = reach(job.from + thread.first * job.element_size, job.element_size);
    U8* to = reach(job.to + index * job.element_size, job.element_size);
    if (from == nullptr || to == nullptr) {
        return;
    }
    switch (job.element_size) {
    case sizeof(Chunk): return store(load<Chunk>(from), to);
    case sizeof(U64): return store(load<U64>(from), to);
    case sizeof(U32): return store(load<U32>(from), to);
    case sizeof(U16): return store(load<U16>(from), to);
    default: return store(*from, to);
    }
}

} // namespace ferrocu::gpu
