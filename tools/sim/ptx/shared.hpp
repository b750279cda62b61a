// A block's shared memory, and the races in it.
#pragma once

#include "code.hpp"

namespace ferrocu::sim::ptx {

/// For each warp of a block, how far it is known to have come.
using Clocks = std::array<U32, warp_size>;

class SharedMemory {
public:
    /// What a warp last did to some bytes of a word.
    struct Access {
        const Statement* statement = nullptr;
        const Function* function = nullptr;
        U32 clock = 0;
        std::uint16_t thread = 0;
        std::uint8_t bytes = 0;
        bool is_strong : 1 = false;
        bool is_swap : 1 = false;
    };

    struct Race {
        Access other;
        bool is_write;
    };

    SharedMemory(std::vector<SharedVariable> variables, U32 dynamic_bytes);

    /// For a new block, which comes after all that the last did.
    void start();

    /// Null unless the bytes are all in one variable. They are aligned to their size.
    [[nodiscard]] std::byte* find(U64 offset, unsigned size) {
        const U64 last = offset + size - 1;
        return last < valid_.size() && last >= offset && (valid_[offset] & valid_[last]) != 0
                   ? &bytes_[offset]
                   : nullptr;
    }

    [[nodiscard]] U64 offset_of(const std::byte* pointer) const {
        return static_cast<U64>(pointer - bytes_.data());
    }

    /// Says where an offset lies, by the variable nearest to it.
    [[nodiscard]] std::string describe(U64 offset) const;

    /// What the warp has done so far comes before whoever acquires these clocks.
    void release(unsigned warp, Clocks& clocks);
    void acquire(unsigned warp, const Clocks& clocks);

    /// Strong accesses pass on an order, as locks and flags do.
    void signal(unsigned warp, Touch touch);

    /// Records an access, and gives an earlier one by another warp that nothing orders it with.
    [[nodiscard]] std::optional<Race> check(U64 offset, unsigned size, Access access, bool writes,
                                            bool changes);

private:
    /// It keeps the last plain and the last strong write. Of the reads it keeps the last by two
    /// warps, since a writer can be only one of them.
    struct Word {
        std::array<Access, 2> writes;
        std::array<Access, 2> reads;
    };

    std::vector<SharedVariable> variables_;
    std::vector<std::byte> bytes_;
    std::vector<std::uint8_t> valid_;
    std::vector<Word> words_;
    std::array<Clocks, warp_size> clocks_{};
    Clocks signalled_{};
};

} // namespace ferrocu::sim::ptx
