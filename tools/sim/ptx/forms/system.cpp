// The functions that the driver gives to device code: printf, assert, malloc and free.
#include "lanes.hpp"

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <cstring>

namespace ferrocu::sim::ptx {
namespace {

/// One lane's part in a call.
class SystemCall {
public:
    SystemCall(Warp& caller, const Instruction& instruction, unsigned own)
        : warp(caller), lane(own), call_(caller.path().frame->code.calls[instruction.offset]) {}

    [[nodiscard]] U64 argument(std::size_t index) const {
        U64 value = 0;
        const std::span<std::byte> bytes = bytes_of(call_.arguments[index]);
        std::memcpy(&value, bytes.data(), bytes.size());
        return value;
    }

    void give(U64 value) const {
        for (const Passed& result : call_.results) {
            std::memcpy(bytes_of(result).data(), &value, bytes_of(result).size());
        }
    }

    /// With the checks of any other read.
    [[nodiscard]] U64 read(U64 address, unsigned size) const {
        U64 value = 0;
        std::memcpy(&value,
                    warp.locate_one(address, Space::generic, size, Touch::read).pointers[lane],
                    size);
        return value;
    }

    [[nodiscard]] std::string text_at(U64 address, std::size_t longest = SIZE_MAX) const {
        std::string text;
        for (U64 c = 0; text.size() < longest && (c = read(address + text.size(), 1)) != 0;) {
            text += static_cast<char>(c);
        }
        return text;
    }

    Warp& warp;
    const unsigned lane;

private:
    [[nodiscard]] std::span<std::byte> bytes_of(const Passed& value) const {
        const std::span<std::byte> bytes = warp.bytes_of(value, *warp.path().frame, lane);
        return bytes.first(std::min(bytes.size(), sizeof(U64)));
    }

    const Call& call_;
};

/// The host's `printf` does the formatting, one conversion at a time.
class Printer {
public:
    explicit Printer(const SystemCall& call) : call_(call), next_(call.argument(1)) {}

    /// Gives the number of arguments, as the device's `printf` does.
    U64 print(const std::string& format) {
        for (std::size_t at = 0; at < format.size();) {
            const std::size_t start = std::min(format.find('%', at), format.size());
            const std::size_t last = format.find_first_not_of("-+ #0123456789.*hlzjt", start + 1);
            call_.warp.grid.output.append(format, at, last == format.npos ? last : start - at);
            if (last == format.npos) {
                break;
            }
            convert(format.substr(start, last - start), format[last]);
            at = last + 1;
        }
        return count_;
    }

private:
    U64 take(unsigned size) {
        ++count_;
        next_ = aligned_up(next_, size) + size;
        return call_.read(next_ - size, size);
    }

    template <class Value>
    void append(const std::string& conversion, Value value) const {
        std::string& output = call_.warp.grid.output;
        const auto length = static_cast<std::size_t>(
            std::max(std::snprintf(nullptr, 0, conversion.c_str(), value), 0));
        output.resize(output.size() + length);
        std::snprintf(output.data() + output.size() - length, length + 1, conversion.c_str(),
                      value);
    }

    void convert(std::string start, char type) {
        const bool is_long =
            std::erase_if(start, [](char c) { return std::strchr("lzjt", c) != nullptr; }) != 0;
        for (std::size_t star = 0; (star = start.find('*')) != start.npos;) {
            start.replace(star, 1, std::to_string(static_cast<int>(take(4))));
        }
        // A width or a precision keeps five digits, since the host would pad to gigabytes.
        std::size_t digits = 0;
        std::erase_if(start,
                      [&](char c) { return (digits = std::isdigit(c) != 0 ? digits + 1 : 0) > 5; });
        const auto is_one_of = [&](std::string_view types) {
            return types.find(type) != types.npos;
        };
        if (is_one_of("diouxX") && is_long) {
            append(start + "ll" + type, static_cast<long long>(take(8)));
        } else if (is_one_of("diouxXc")) {
            append(start + type, static_cast<int>(take(4)));
        } else if (is_one_of("aAeEfFgG")) {
            append(start + type, std::bit_cast<double>(take(8)));
        } else if (type == 'p') {
            append(start + type, reinterpret_cast<void*>(take(8)));
        } else if (type == 's') {
            const U64 address = take(8);
            const std::size_t dot = start.find('.');
            const std::size_t longest =
                dot != start.npos ? std::strtoul(&start[dot + 1], nullptr, 10) : SIZE_MAX;
            append(start + type,
                   (address != 0 ? call_.text_at(address, longest) : "(null)").c_str());
        } else {
            call_.warp.grid.output += type == '%' ? "%" : start + type;
        }
    }

    const SystemCall& call_;
    U64 next_;
    U64 count_ = 0;
};

void print(const SystemCall& call) {
    call.give(call.argument(0) != 0 ? Printer(call).print(call.text_at(call.argument(0)))
                                    : ~U64{0});
    ++call.warp.grid.changes;
}

void fail_assertion(const SystemCall& call) {
    call.warp.fault(Outcome::Kind::assertion, call.lane,
                    "Assertion `" + call.text_at(call.argument(0)) + "` failed, at " +
                        call.text_at(call.argument(1)) + ":" +
                        std::to_string(static_cast<U32>(call.argument(2))));
}

void allocate(const SystemCall& call) {
    call.give(call.warp.grid.machine.allocate(call.argument(0)));
}

void release(const SystemCall& call) {
    const U64 address = call.argument(0);
    Grid& grid = call.warp.grid;
    if (address != 0 && !grid.machine.release(address)) {
        call.warp.fault(Outcome::Kind::illegal_address, call.lane,
                        "it frees what the device's malloc did not give: " +
                            grid.machine.describe(address));
    }
    grid.global.forget(address);
}

template <void (*Function)(const SystemCall&)>
void for_each_caller(Warp& warp, const Instruction& instruction) {
    for_lanes(warp.active, [&](unsigned lane) {
        warp.active = Mask{1} << lane;
        Function({warp, instruction, lane});
    });
}

} // namespace

Handler system_call(std::string_view name, const Call& call) {
    const std::size_t count = call.arguments.size();
    return name == "vprintf" && count == 2        ? for_each_caller<print>
           : name == "__assertfail" && count == 5 ? for_each_caller<fail_assertion>
           : name == "malloc" && count == 1       ? for_each_caller<allocate>
           : name == "free" && count == 1         ? for_each_caller<release>
                                                  : nullptr;
}

} // namespace ferrocu::sim::ptx
