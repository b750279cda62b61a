// Drafts, and putting one in the place of a file.
#include <ferrocu/try.hpp>

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>

import ferrocu.support;
import ferrocu.array.signals;
import ferrocu.array.output;

namespace ferrocu::detail {
namespace {

constexpr unsigned owner_only = S_IRUSR | S_IWUSR;

/// Calls `create` with names in the folder until one is free, and gives that one. On failure it
/// gives none, and `errno` is as `create` set it.
template <class Create>
std::string with_temporary_name(const std::string& folder, const Create& create) {
    static std::atomic<unsigned> serial = 0;
    for (;;) {
        std::string name = concat(folder, ".ferrocu-", getpid(), "-", serial++);
        if (create(name)) {
            return name;
        }
        if (errno != EEXIST) {
            return {};
        }
    }
}

std::pair<Descriptor, std::string> create_temporary(const std::string& folder, unsigned mode) {
    std::optional<Descriptor> file;
    std::string name = with_temporary_name(folder, [&](const std::string& candidate) {
        return static_cast<bool>(
            file.emplace(Descriptor::open(candidate, O_RDWR | O_CREAT | O_EXCL, mode)));
    });
    return {file ? std::move(*file) : Descriptor(-1), std::move(name)};
}

Descriptor open_unnamed(const std::string& folder, unsigned mode) {
    if (Descriptor file = Descriptor::open(folder, O_RDWR | O_TMPFILE, mode)) {
        return file;
    }
    // NFS and some others have no O_TMPFILE.
    const TerminationDelay delay;
    auto created = create_temporary(folder, owner_only);
    if (created.first) {
        unlink(created.second.c_str());
    }
    return std::move(created.first);
}

Result<> copy_contents(const Descriptor& from, const Descriptor& to) {
    std::string chunk(mib, '\0');
    for (off_t done = 0;;) {
        const ssize_t got =
            TEMP_FAILURE_RETRY(pread(from.descriptor(), chunk.data(), chunk.size(), done));
        if (got <= 0) {
            return got == 0 ? Result<>() : io_failure(errno);
        }
        FERROCU_TRY(to.write({chunk.data(), static_cast<std::size_t>(got)},
                             static_cast<std::uint64_t>(done)));
        done += got;
    }
}

using ExtendedAttributes = std::map<std::string, std::string>;

/// They include the ACL. Gives none if some cannot be read.
std::optional<ExtendedAttributes> extended_attributes(const std::string& path) {
    std::string names(XATTR_LIST_MAX, '\0');
    const ssize_t length = listxattr(path.c_str(), names.data(), names.size());
    if (length < 0) {
        return errno == ENOTSUP ? std::optional(ExtendedAttributes()) : std::nullopt;
    }
    names.resize(static_cast<std::size_t>(length));
    ExtendedAttributes found;
    std::string value(XATTR_SIZE_MAX, '\0');
    std::istringstream list(names);
    for (std::string name; std::getline(list, name, '\0');) {
        // These vouch for the contents, so the kernel too drops or remakes them at a write.
        if (name == "security.capability" || name == "security.ima" || name == "security.evm") {
            continue;
        }
        const ssize_t size = getxattr(path.c_str(), name.c_str(), value.data(), value.size());
        if (size < 0) {
            return std::nullopt;
        }
        found[name].assign(value.data(), static_cast<std::size_t>(size));
    }
    return found;
}

/// Gives `file`, which is at `path`, the owner, group, mode and extended attributes of `place`.
/// Only the outcome is checked, since some file systems refuse or ignore calls that change nothing.
bool copy_metadata(const std::string& place, const struct stat& old, const Descriptor& file,
                   const std::string& path) {
    const int to = file.descriptor();
    const auto wanted = extended_attributes(place);
    const auto inherited = extended_attributes(path);
    if (!wanted || !inherited) {
        return false;
    }
    [[maybe_unused]] const int checked_below = fchown(to, old.st_uid, old.st_gid);
    struct stat now{};
    if (fstat(to, &now) != 0 || now.st_uid != old.st_uid || now.st_gid != old.st_gid) {
        return false;
    }
    // The ACL comes before the mode, whose group bits are its mask: set first, they would open the
    // file to the group, or to those in the folder's default ACL.
    for (const auto& attribute : *inherited) {
        if (!wanted->contains(attribute.first)) {
            fremovexattr(to, attribute.first.c_str());
        }
    }
    for (const auto& [name, value] : *wanted) {
        fsetxattr(to, name.c_str(), value.data(), value.size(), 0);
    }
    const mode_t mode = old.st_mode & ACCESSPERMS;
    const auto has_mode = [&] { return fstat(to, &now) == 0 && (now.st_mode & ALLPERMS) == mode; };
    const auto has_attributes = [&] { return extended_attributes(path) == wanted; };
    return has_attributes() &&
           (has_mode() || (fchmod(to, mode) == 0 && has_mode() && has_attributes()));
}

/// Why a rename cannot serve, as an `errno`; 0 if it did.
using Refusal = int;

/// Removes the temporary file if the rename fails.
Refusal rename_over(const std::string& temporary, const std::string& place) {
    if (rename(temporary.c_str(), place.c_str()) == 0) {
        return 0;
    }
    const Refusal refusal = errno;
    unlink(temporary.c_str());
    return refusal;
}

/// Gives the draft itself the name. It must have come from O_TMPFILE, in the same folder.
Result<Refusal> replace_by_link(const Descriptor& draft, const std::string& place,
                                const struct stat* old) {
    const std::string path = draft.own_path();
    if (old != nullptr && !copy_metadata(place, *old, draft, path)) {
        return EPERM;
    }
    // The data must be on disk before the name is.
    FERROCU_TRY(draft.sync());
    const auto link_as = [&](const std::string& name) {
        return linkat(AT_FDCWD, path.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
    };
    if (old == nullptr && link_as(place)) {
        return 0;
    }
    // A link cannot replace a file.
    const TerminationDelay delay;
    const std::string temporary = with_temporary_name(folder_of(place), link_as);
    return temporary.empty() ? errno : rename_over(temporary, place);
}

Result<Refusal> replace_by_copy(const Descriptor& draft, const std::string& place,
                                const struct stat* old) {
    const TerminationDelay delay;
    auto created = create_temporary(folder_of(place), old != nullptr ? owner_only : DEFFILEMODE);
    Descriptor& file = created.first;
    std::string& temporary = created.second;
    if (!file) {
        return errno;
    }
    const auto remove = gsl::finally([&] {
        if (!temporary.empty()) {
            unlink(temporary.c_str());
        }
    });
    if (old != nullptr && !copy_metadata(place, *old, file, temporary)) {
        return EPERM;
    }
    FERROCU_TRY(copy_contents(draft, file));
    FERROCU_TRY(file.sync());
    FERROCU_TRY(file.close());
    return rename_over(std::exchange(temporary, {}), place);
}

Result<> reserve_space(const Descriptor& file, off_t old_size, off_t size) {
    int code = 0;
    without_write_signals([&] {
        // From the start, since the old file may have holes.
        code = TEMP_FAILURE_RETRY(fallocate(file.descriptor(), 0, 0, size)) == 0 ? 0 : errno;
        if (code == EOPNOTSUPP) {
            do {
                // This one falls back on writing zeros.
                code = size > old_size
                           ? posix_fallocate(file.descriptor(), old_size, size - old_size)
                           : 0;
            } while (code == EINTR);
        }
        return code == 0;
    });
    return code == 0 ? file.sync() : io_failure(code);
}

Result<> overwrite(const Descriptor& draft, const std::string& place) {
    Descriptor file = Descriptor::open(place, O_WRONLY);
    struct stat old{};
    struct stat text{};
    if (!file || fstat(file.descriptor(), &old) != 0 || fstat(draft.descriptor(), &text) != 0) {
        return io_failure(errno);
    }
    const auto cut_to = [&](off_t size) {
        return TEMP_FAILURE_RETRY(ftruncate(file.descriptor(), size)) == 0;
    };
    {
        const TerminationDelay delay;
        if (text.st_size > 0) {
            if (auto reserved = reserve_space(file, old.st_size, text.st_size); !reserved) {
                cut_to(old.st_size);
                return reserved;
            }
        }
        FERROCU_TRY(copy_contents(draft, file));
        if (!cut_to(text.st_size)) {
            return io_failure(errno);
        }
    }
    FERROCU_TRY(file.sync());
    return file.close();
}

} // namespace

Result<Descriptor> open_draft(const std::string& place) {
    // Renaming would get round a file's being read-only.
    const bool exists = faccessat(AT_FDCWD, place.c_str(), W_OK, AT_EACCESS) == 0;
    if (!exists && errno != ENOENT) {
        return io_failure(errno);
    }
    if (Descriptor beside = open_unnamed(folder_of(place), DEFFILEMODE)) {
        return beside;
    }
    if (!exists) {
        return io_failure(errno);
    }
    const char* chosen = std::getenv("TMPDIR");
    if (Descriptor elsewhere = open_unnamed(
            concat(chosen != nullptr && *chosen != '\0' ? chosen : "/tmp", "/"), owner_only)) {
        return elsewhere;
    }
    if (Descriptor in_memory(memfd_create("ferrocu-draft", MFD_CLOEXEC)); in_memory) {
        return in_memory;
    }
    return io_failure(errno);
}

Result<> publish_draft(const Descriptor& draft, const std::string& place) {
    struct stat found{};
    const struct stat* old = stat(place.c_str(), &found) == 0 ? &found : nullptr;
    // A rename would leave the file's other names with the old contents.
    if (old != nullptr && old->st_nlink > 1) {
        return overwrite(draft, place);
    }
    const bool can_link = (fcntl(draft.descriptor(), F_GETFL) & O_TMPFILE) == O_TMPFILE;
    Refusal refusal = can_link ? FERROCU_TRY(replace_by_link(draft, place, old)) : EOPNOTSUPP;
    // A mount point refuses any rename. The rest may be for want of links, or of /proc.
    if (refusal != 0 && refusal != EBUSY) {
        refusal = FERROCU_TRY(replace_by_copy(draft, place, old));
    }
    if (refusal == 0) {
        return {};
    }
    return old != nullptr ? overwrite(draft, place) : io_failure(refusal);
}

} // namespace ferrocu::detail
