#include <ferrocu/try.hpp>

#include <cuda.h>
#include <errno.h>
#include <stddef.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

import ferrocu.driver.detail;
import ferrocu.memory.mapping;
import ferrocu.memory.raw;
import ferrocu.array.descriptor;
import ferrocu.share.pieces;

namespace ferrocu::detail {
namespace {

/// For either side, so that a stopped process does not hold the other for good.
constexpr timeval longest_silence{30, 0};

struct PieceRequest {
    PieceTicket ticket;
    std::uint64_t bytes = 0;
};

/// One comes for each piece in turn, with its descriptor.
struct PieceReply {
    /// The driver's error, or `CUDA_ERROR_INVALID_HANDLE` if the buffer is gone.
    std::uint64_t code = CUDA_ERROR_INVALID_HANDLE;
    std::uint64_t address = 0;
    std::uint64_t size = 0;
    /// Of the last piece.
    std::uint64_t end = 0;
};

/// In the abstract namespace, so that nothing is left behind.
struct SocketName {
    explicit SocketName(std::uint64_t number) {
        const std::string name = concat("ferrocu-", number);
        address.sun_family = AF_UNIX;
        length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 +
                                        name.copy(address.sun_path + 1, name.size()));
    }

    [[nodiscard]] const sockaddr* get() const noexcept {
        return reinterpret_cast<const sockaddr*>(&address);
    }

    sockaddr_un address{};
    socklen_t length;
};

/// A reply, with room for its descriptor.
struct PieceMessage {
    explicit PieceMessage(PieceReply& reply) : data{&reply, sizeof reply} {
        header.msg_iov = &data;
        header.msg_iovlen = 1;
        header.msg_control = control;
        header.msg_controllen = sizeof control;
    }

    iovec data;
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))]{};
    msghdr header{};
};

void limit_silence(int socket) noexcept {
    for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
        setsockopt(socket, SOL_SOCKET, option, &longest_silence, sizeof longest_silence);
    }
}

bool is_same_user(int socket) noexcept {
    ucred peer{};
    socklen_t size = sizeof peer;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

bool send_reply(int socket, PieceReply reply, int descriptor = -1) noexcept {
    PieceMessage message(reply);
    cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    rights->cmsg_len = CMSG_LEN(sizeof descriptor);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
    message.header.msg_controllen = descriptor >= 0 ? message.header.msg_controllen : 0;
    return sendmsg(socket, &message.header, MSG_NOSIGNAL) == sizeof reply;
}

void answer(int socket, const PieceTicket& own) {
    PieceRequest request;
    limit_silence(socket);
    if (!is_same_user(socket) || recv(socket, &request, sizeof request, 0) != sizeof request ||
        request.ticket.secret != own.secret || request.bytes - 1 >= largest_size || should_leak()) {
        return;
    }
    const PieceTicket& ticket = request.ticket;
    // This holds the block, so that its memory stays mapped meanwhile.
    FoundRegions found;
    found.add_overlaps({ticket.address, request.bytes, nullptr, 0, MemoryKind::device});
    const auto parts = found.with({});
    const bool is_there = parts.size() == 1 && parts[0].bytes == request.bytes &&
                          reinterpret_cast<std::uintptr_t>(parts[0].block) == ticket.block &&
                          parts[0].block->generation == ticket.generation;
    const auto pieces =
        is_there ? pieces_over(ticket.address, request.bytes) : Reservation::Pieces();
    if (pieces.empty()) {
        send_reply(socket, {});
    }
    for (const auto& [address, size] : pieces) {
        const auto exported = export_piece(*parts[0].block->owner->context, address);
        if (!exported) {
            const CUresult code = exported.error().code();
            send_reply(socket, {code != CUDA_SUCCESS ? code : CUDA_ERROR_UNKNOWN});
            return;
        }
        const Descriptor descriptor(*exported);
        if (!send_reply(
                socket,
                {CUDA_SUCCESS, address, size, pieces.rbegin()->first + pieces.rbegin()->second},
                descriptor.descriptor())) {
            return;
        }
    }
}

[[noreturn]] void serve(int listener, const PieceTicket& own) noexcept {
    for (;;) {
        const Descriptor client(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
        if (!client) {
            // The process may have run out of descriptors for a while.
            std::this_thread::sleep_for(std::chrono::milliseconds(10));
            continue;
        }
        // The importer reports a connection that ends early.
        [[maybe_unused]] const auto answered = catch_as_error("", [&] {
            answer(client.descriptor(), own);
            return Result<>();
        });
    }
}

struct PieceServer {
    std::mutex mutex;
    /// Set once the thread runs.
    std::optional<PieceTicket> ticket;
};

Result<PieceTicket> start_server() {
    PieceTicket ticket;
    std::array<std::uint64_t, 3> random{};
    const auto listener =
        std::make_shared<Descriptor>(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    const bool has_random = *listener && getrandom(&random, sizeof random, 0) == sizeof random;
    ticket.socket = random[0];
    ticket.secret = {random[1], random[2]};
    if (const SocketName name(ticket.socket);
        !has_random || bind(listener->descriptor(), name.get(), name.length) != 0 ||
        listen(listener->descriptor(), SOMAXCONN) != 0) {
        return fail(ErrorKind::io, "",
                    concat("no Unix socket could be opened: ", std::strerror(errno)));
    }
    FERROCU_TRY(catch_as_error("", [&] {
        start_detached_thread([listener, ticket] { serve(listener->descriptor(), ticket); },
                              find_affinity().given);
        return Result<>();
    }));
    return ticket;
}

Result<> ask(int socket, const PieceRequest& request) {
    const SocketName name(request.ticket.socket);
    if (socket >= 0) {
        limit_silence(socket);
    }
    if (socket < 0 || TEMP_FAILURE_RETRY(connect(socket, name.get(), name.length)) != 0) {
        return errno == ECONNREFUSED
                   ? fail(ErrorKind::expired, "",
                          "it has ended, or is in another network namespace")
                   : fail(ErrorKind::io, "",
                          concat("it could not be reached: ", std::strerror(errno)));
    }
    if (!is_same_user(socket)) {
        return fail(ErrorKind::not_permitted, "", "it is another user's");
    }
    if (TEMP_FAILURE_RETRY(send(socket, &request, sizeof request, MSG_NOSIGNAL)) !=
        sizeof request) {
        return fail(ErrorKind::io, "", concat("it could not be asked: ", std::strerror(errno)));
    }
    return {};
}

Result<std::pair<PieceReply, Descriptor>> receive_piece(int socket) {
    PieceReply reply;
    PieceMessage message(reply);
    if (TEMP_FAILURE_RETRY(recvmsg(socket, &message.header, MSG_CMSG_CLOEXEC)) != sizeof reply) {
        return fail(ErrorKind::io, "", "it did not answer");
    }
    int received = -1;
    if (const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
        rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
        std::memcpy(&received, CMSG_DATA(rights), sizeof received);
    }
    Descriptor descriptor(received);
    if (reply.code == CUDA_ERROR_INVALID_HANDLE) {
        return fail(ErrorKind::expired, "", "it no longer holds the memory there");
    }
    if (reply.code != CUDA_SUCCESS || !descriptor) {
        return fail(ErrorKind::io, "",
                    reply.code != CUDA_SUCCESS
                        ? concat("its driver refused the export, with error ", reply.code)
                        : "this process has too many files open");
    }
    return std::pair<PieceReply, Descriptor>(reply, std::move(descriptor));
}

} // namespace

Result<PieceTicket> offer_pieces(const Region& region) {
    auto& server = process_wide<PieceServer>();
    const std::scoped_lock lock(server.mutex);
    if (!server.ticket) {
        server.ticket = FERROCU_TRY(start_server());
    }
    expose(region);
    PieceTicket ticket = *server.ticket;
    ticket.address = region.address;
    ticket.block = reinterpret_cast<std::uintptr_t>(region.block);
    ticket.generation = region.generation;
    return ticket;
}

bool is_own_ticket(const PieceTicket& ticket) {
    auto& server = process_wide<PieceServer>();
    const std::scoped_lock lock(server.mutex);
    return server.ticket && server.ticket->socket == ticket.socket;
}

Result<Block*> import_pieces(const ContextRecord& root, const PieceTicket& ticket,
                             std::size_t bytes) {
    const std::size_t granule = FERROCU_TRY(mapping_granule(root));
    if (granule == 0) {
        return fail(ErrorKind::unsupported, "", "this GPU cannot map its memory");
    }
    const Descriptor connection(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    FERROCU_TRY(ask(connection.descriptor(), {ticket, bytes}));
    std::shared_ptr<Reservation> addresses;
    std::uint64_t start = 0;
    for (bool is_whole = false; !is_whole;) {
        const auto [piece, descriptor] = FERROCU_TRY(receive_piece(connection.descriptor()));
        if (!addresses) {
            start = piece.address;
            addresses = FERROCU_TRY(Reservation::create(root.ref(), piece.end - start, granule));
        }
        const Result<> mapped = addresses->map_imported(
            addresses->address() + piece.address - start, piece.size, descriptor.descriptor());
        if (!mapped) {
            return mapped.error().code() == CUDA_ERROR_INVALID_DEVICE
                       ? fail(ErrorKind::unsupported, "", "this GPU cannot reach that one",
                              CUDA_ERROR_INVALID_DEVICE)
                       : fail(mapped.error());
        }
        is_whole = piece.address + piece.size == piece.end;
    }
    // Unlike cuIpcCloseMemHandle, cuMemUnmap does not wait for the user's own work. The memory is
    // unmapped when the job is dropped.
    const auto close = [addresses] { return api().ctx_synchronize(); };
    return &(new AwaitedOwner({.context = root.ref(), .stalls = Stalls::on_context, .run = close},
                              addresses->address() + ticket.address - start, bytes))
                ->block;
}

} // namespace ferrocu::detail
