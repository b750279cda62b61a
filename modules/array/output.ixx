/// Writing a file so that it is never seen half written.
export module ferrocu.array.output;

export import ferrocu.std;
export import ferrocu.error;

extern "C++" {
export namespace ferrocu::detail {

/// A file is written beside its place and renamed to it, or removed if this is dropped first.
/// What cannot be replaced, such as a device, a pipe or an open descriptor, is written directly.
class Output {
public:
    [[nodiscard]] static Result<Output> open(const std::string& path);

    Output(Output&& other) noexcept;
    Output& operator=(Output&&) = delete;
    ~Output();

    [[nodiscard]] Result<> write(std::string_view text) const;
    [[nodiscard]] Result<> commit();

private:
    Output() = default;

    [[nodiscard]] Result<> open_draft(const std::string& place);

    int descriptor_ = -1;
    /// Both are empty if the writing is direct.
    std::string draft_;
    std::string place_;
};

} // namespace ferrocu::detail
} // extern "C++"
