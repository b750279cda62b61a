#include <ferrocu.h>

import ferrocu.capi;

namespace ferrocu::capi {
namespace {

struct Handler {
    ferrocu_error_handler function;
    void* user_data;
};

std::mutex handler_mutex;
std::optional<Handler> chosen_handler;

// A fixed array: reporting must work with no memory left, and while the thread is ending.
thread_local std::array<char, 2048> message_of_last{};
thread_local ferrocu_status status_of_last = FERROCU_OK;
thread_local std::uint64_t failures_reported = 0;

} // namespace

ferrocu_status report(const char* function, Names names, ferrocu_status status,
                      const char* message) noexcept {
    std::snprintf(message_of_last.data(), message_of_last.size(), "%s", message);
    status_of_last = status;
    ++failures_reported;
    std::unique_lock lock(handler_mutex);
    const Handler handler = chosen_handler.value_or(
        Handler{names == Names::legacy ? ferrocu_print_error : nullptr, nullptr});
    lock.unlock();
    if (handler.function != nullptr) {
        handler.function(function, status, message, handler.user_data);
    }
    return status;
}

ferrocu_status status_of(ErrorKind kind) noexcept {
    switch (kind) {
    case ErrorKind::no_driver: return FERROCU_NO_DRIVER;
    case ErrorKind::stub_driver: return FERROCU_STUB_DRIVER;
    case ErrorKind::driver_mismatch: return FERROCU_DRIVER_MISMATCH;
    case ErrorKind::no_device: return FERROCU_NO_DEVICE;
    case ErrorKind::unsupported: return FERROCU_UNSUPPORTED;
    case ErrorKind::invalid_argument: return FERROCU_INVALID_ARGUMENT;
    case ErrorKind::invalid_setting: return FERROCU_INVALID_SETTING;
    case ErrorKind::out_of_memory: return FERROCU_OUT_OF_MEMORY;
    case ErrorKind::expired: return FERROCU_EXPIRED;
    case ErrorKind::already_registered: return FERROCU_ALREADY_REGISTERED;
    case ErrorKind::capture: return FERROCU_CAPTURE;
    case ErrorKind::not_permitted: return FERROCU_NOT_PERMITTED;
    case ErrorKind::device_fault: return FERROCU_DEVICE_FAULT;
    case ErrorKind::compilation: return FERROCU_COMPILATION;
    case ErrorKind::io: return FERROCU_IO;
    case ErrorKind::other: break;
    }
    return FERROCU_OTHER;
}

void set_handler(ferrocu_error_handler handler, void* user_data) noexcept {
    const std::scoped_lock lock(handler_mutex);
    chosen_handler = Handler{handler, user_data};
}

bool has_handler() noexcept {
    const std::scoped_lock lock(handler_mutex);
    return chosen_handler.has_value();
}

const char* last_message() noexcept {
    return message_of_last.data();
}

ferrocu_status last_status() noexcept {
    return status_of_last;
}

std::uint64_t failure_count() noexcept {
    return failures_reported;
}

Result<> check_flags(unsigned flags, unsigned known) {
    if ((flags & ~known) != 0) {
        return fail(ErrorKind::invalid_argument, "check the arguments",
                    detail::concat("flags has unknown bits: ", flags & ~known));
    }
    return {};
}

Result<> require(const void* pointer, const char* name) {
    if (pointer == nullptr) [[unlikely]] {
        return fail(ErrorKind::invalid_argument, detail::concat("use ", name), "it is NULL");
    }
    return {};
}

Result<std::size_t> bytes_in(int length, std::size_t element_size) {
    if (length < 0) {
        return fail(ErrorKind::invalid_argument, detail::concat("size ", length, " elements"),
                    "a length cannot be negative");
    }
    return detail::size_in_bytes(static_cast<std::size_t>(length), element_size);
}

} // namespace ferrocu::capi
