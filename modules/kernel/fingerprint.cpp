// NVRTC does not tell which files it has read. So every file that any #include could mean counts,
// in whichever folder and under whichever #if.
#include <sys/stat.h>

import ferrocu.kernel.tokens;
import ferrocu.kernel.compiled;

namespace ferrocu::detail {
namespace {

/// Changes with what `CompiledCode` holds, or with how it is made.
constexpr std::string_view cache_version = "1";

std::string folder_of(std::string_view path) {
    return std::string(path.substr(0, path.rfind('/') + 1));
}

/// Whether the text has an #include of a macro, or the time of its compilation.
bool is_unpredictable(std::string_view text) {
    Tokens tokens(text);
    for (std::string_view word = tokens.next(); !word.empty(); word = tokens.next()) {
        const bool names_a_file =
            (word == "#" && (tokens.accept("include") || tokens.accept("include_next"))) ||
            (word == "__has_include" && tokens.accept("("));
        if ((names_a_file && tokens.peek() != "<" && !tokens.peek().starts_with('"')) ||
            word == "__TIME__" || word == "__DATE__" || word == "__TIMESTAMP__") {
            return true;
        }
    }
    return false;
}

class IncludedFiles {
public:
    IncludedFiles(const Nvrtc& nvrtc, const CompileJob& job) : folders_(job.include_folders) {
        folders_.emplace_back(".");
        for (const std::string& folder : nvrtc.include_folders) {
            folders_.push_back(folder);
            toolkit_.push_back(real_path(folder).value_or(folder) + "/");
        }
    }

    void add(std::string_view name, const std::string& beside) {
        add_path(name.starts_with('/') ? std::string(name) : concat(beside, name));
        for (const std::string& folder : folders_) {
            add_path(concat(folder, "/", name));
        }
    }

    void scan(const std::string& path, std::string_view text) {
        // The toolkit's macros name only its own headers, which change with the compiler.
        is_known_ = is_known_ &&
                    (std::any_of(toolkit_.begin(), toolkit_.end(),
                                 [&](const std::string& each) { return path.starts_with(each); }) ||
                     !is_unpredictable(text));
        const std::string beside = folder_of(path);
        constexpr std::string_view word = "include";
        for (std::size_t at = 0; (at = text.find(word, at)) != std::string_view::npos;) {
            at += word.size();
            std::string_view rest = text.substr(text.substr(at).starts_with("_next") ? at + 5 : at);
            rest = skip_comments(rest);
            rest = rest.starts_with('(') ? skip_comments(rest.substr(1)) : rest;
            if (rest.starts_with('"') || rest.starts_with('<')) {
                add(rest.substr(1, rest.find_first_of("\">\n", 1) - 1), beside);
            }
        }
    }

    /// The path, the length and a hash of each. No value if some cannot be known.
    std::optional<std::string> read_all() {
        std::string all;
        // NOLINTNEXTLINE(modernize-loop-convert): the list grows meanwhile
        for (std::size_t i = 0; i < found_.size() && is_known_; ++i) {
            const std::string path = found_[i];
            const auto file = Image::read(path);
            if (!file) {
                return std::nullopt;
            }
            all += concat(path, " ", file->text().size(), " ",
                          std::hash<std::string_view>()(file->text()), "\n");
            scan(path, file->text());
        }
        return is_known_ ? std::optional(std::move(all)) : std::nullopt;
    }

private:
    void add_path(const std::string& path) {
        struct stat status{};
        if (!tried_.insert(path).second || stat(path.c_str(), &status) != 0 ||
            !S_ISREG(status.st_mode)) {
            return;
        }
        // A file that is a link includes from the folder of the link.
        const std::string folder = folder_of(path);
        std::string plain =
            concat(real_path(folder + ".").value_or(folder), "/", path.substr(folder.size()));
        if (known_.insert(plain).second) {
            found_.push_back(std::move(plain));
        }
    }

    std::vector<std::string> folders_;
    std::vector<std::string> toolkit_;
    std::set<std::string> tried_;
    std::set<std::string> known_;
    std::vector<std::string> found_;
    bool is_known_ = true;
};

} // namespace

std::optional<std::string> fingerprint(const Nvrtc& nvrtc, const CompileJob& job,
                                       const std::vector<std::string>& tools) {
    IncludedFiles included(nvrtc, job);
    std::vector<std::string> parts{concat(cache_version, " ", job.sources.size()),
                                   pack_texts(job.flags), pack_texts(job.kernels),
                                   pack_texts(nvrtc.include_folders)};
    for (const std::string& flag : job.flags) {
        // Precompiled headers and traces are files that the compiler itself reads and writes.
        if (!flag.starts_with("-D") && !flag.starts_with("-I") &&
            (flag.find("pch") != std::string::npos || flag.find("-time") != std::string::npos)) {
            return std::nullopt;
        }
        // The value of --pre-include is a file, however the two are spelled.
        const std::size_t value = flag.find_first_not_of("= ", flag.find_first_of("= "));
        included.add(flag, "");
        included.add(value != std::string::npos ? flag.substr(value) : "",
                     folder_of(job.sources[0].name));
        if (flag.starts_with("-D") && is_unpredictable(flag)) {
            return std::nullopt;
        }
    }
    for (const auto* files : {&job.sources, &job.headers}) {
        for (const auto& [name, text] : *files) {
            parts.insert(parts.end(), {name, text});
            included.scan(name, text);
        }
    }
    for (const std::string& path : tools) {
        struct stat status{};
        stat(path.c_str(), &status);
        parts.push_back(concat(path, " ", status.st_size, " ", status.st_mtim.tv_sec));
    }
    const auto files = included.read_all();
    if (!files) {
        return std::nullopt;
    }
    parts.push_back(*files);
    return pack_texts(parts);
}

} // namespace ferrocu::detail
