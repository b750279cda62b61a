// Stream memory operations: waiting for a value, and writing one.
#include "call.hpp"

#include "core/region.hpp"
#include "core/scheduler.hpp"
#include "core/stream.hpp"

#include <atomic>
#include <span>

using namespace ferrocu::sim;

namespace {

template <class Word>
Operand word_at(CUdeviceptr address, const Stream& stream, Use use) {
    require(address % sizeof(Word) == 0);
    const Operand word(address, sizeof(Word), Expect::device, use, stream);
    require(word.on_host || word.on_device); // managed memory is neither
    return word;
}

template <class Word>
std::atomic_ref<Word> as_atomic(const Operand& word) {
    return std::atomic_ref(*reinterpret_cast<Word*>(word.data()));
}

template <class Word>
void wait_value(CUstream handle, CUdeviceptr address, Word value, unsigned flags) {
    const auto stream = stream_at(handle);
    require((flags & CU_STREAM_WAIT_VALUE_FLUSH) == 0, CUDA_ERROR_NOT_SUPPORTED);
    require(flags <= CU_STREAM_WAIT_VALUE_NOR);
    Operation operation;
    const Operand word = word_at<Word>(address, *stream, Use::read);
    operation.awaits_signal = true;
    operation.polls_device_memory = word.on_device;
    operation.ready = [word, value, flags] {
        const Word now = as_atomic<Word>(word).load();
        switch (flags) {
        case CU_STREAM_WAIT_VALUE_EQ: return now == value;
        case CU_STREAM_WAIT_VALUE_AND: return (now & value) != 0;
        case CU_STREAM_WAIT_VALUE_NOR: return ~(now | value) != 0;
        default: return static_cast<std::make_signed_t<Word>>(now - value) >= 0;
        }
    };
    submit(stream, std::move(operation));
}

template <class Word>
void write_value(CUstream handle, CUdeviceptr address, Word value, unsigned flags) {
    const auto stream = stream_at(handle);
    // This revision does not take CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER.
    require(flags == 0);
    const Operand word = word_at<Word>(address, *stream, Use::write);
    submit_work(
        stream, [word, value] { as_atomic<Word>(word).store(value); },
        word.effect_of_write == HostEffect::none ? HostEffect::none : HostEffect::signal);
}

} // namespace

CUresult cuStreamWaitValue32_v2(CUstream stream, CUdeviceptr address, cuuint32_t value,
                                unsigned flags) {
    return call(__func__, [&] { wait_value(stream, address, value, flags); });
}

CUresult cuStreamWaitValue64_v2(CUstream stream, CUdeviceptr address, cuuint64_t value,
                                unsigned flags) {
    return call(__func__, [&] { wait_value(stream, address, value, flags); });
}

CUresult cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr address, cuuint32_t value,
                                 unsigned flags) {
    return call(__func__, [&] { write_value(stream, address, value, flags); });
}

CUresult cuStreamWriteValue64_v2(CUstream stream, CUdeviceptr address, cuuint64_t value,
                                 unsigned flags) {
    return call(__func__, [&] { write_value(stream, address, value, flags); });
}

CUresult cuStreamBatchMemOp_v2(CUstream stream, unsigned count, CUstreamBatchMemOpParams* batch,
                               unsigned flags) {
    return call(__func__, [&] {
        require(flags == 0 && count < 256 && (batch != nullptr || count == 0));
        for (const CUstreamBatchMemOpParams& each : std::span(batch, count)) {
            const auto& wait = each.waitValue;
            const auto& write = each.writeValue;
            switch (each.operation) {
            case CU_STREAM_MEM_OP_WAIT_VALUE_32:
                wait_value(stream, wait.address, wait.value, wait.flags);
                break;
            case CU_STREAM_MEM_OP_WAIT_VALUE_64:
                wait_value(stream, wait.address, wait.value64, wait.flags);
                break;
            case CU_STREAM_MEM_OP_WRITE_VALUE_32:
                write_value(stream, write.address, write.value, write.flags);
                break;
            case CU_STREAM_MEM_OP_WRITE_VALUE_64:
                write_value(stream, write.address, write.value64, write.flags);
                break;
            // Work runs one piece at a time here, so every write is seen in order already.
            case CU_STREAM_MEM_OP_BARRIER: break;
            case CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES:
                require(false, CUDA_ERROR_NOT_SUPPORTED);
                break;
            default: require(false);
            }
        }
    });
}
