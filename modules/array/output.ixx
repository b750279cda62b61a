/// Writing a file so that a failure leaves the old one.
export module ferrocu.array.output;

export import ferrocu.array.descriptor;

extern "C++" {
export namespace ferrocu::detail {

/// An empty file for the contents of `place`. It has no name, so nothing is left of it however
/// the process ends.
[[nodiscard]] Result<Descriptor> open_draft(const std::string& place);

/// Gives `place` the draft's contents: by a rename where that changes nothing else about the file,
/// and otherwise by overwriting it.
[[nodiscard]] Result<> publish_draft(const Descriptor& draft, const std::string& place);

/// A file is written as a draft, and changes only at `commit`. What has no contents to keep, such
/// as a device, a pipe or an open descriptor, is written directly.
class Output {
public:
    [[nodiscard]] static Result<Output> open(const std::string& path);

    /// A failure says how many bytes had been written in all.
    [[nodiscard]] Result<> write(std::string_view text);
    [[nodiscard]] Result<> commit();

private:
    Output(Descriptor file, std::string place) : file_(std::move(file)), place_(std::move(place)) {}

    Descriptor file_;
    /// Empty if the writing is direct.
    std::string place_;
    std::uint64_t written_ = 0;
};

} // namespace ferrocu::detail
} // extern "C++"
