// The headers of safetensors and .npy files, and the index of a model.
#include "fuzz.hpp"

import ferrocu.tracking.region;
import ferrocu.file.header;

namespace {

using cu::detail::Header;

/// The tensors fit the data exactly, and what is written for them reads back the same.
void check_header(const cu::Result<Header>& header, bool is_npy) {
    if (!header) {
        return require(is_tidy(header.error(), cu::ErrorKind::io));
    }
    require(header->tensors.size() == header->storage.size());
    std::vector<cu::TensorView> views;
    std::vector<std::size_t> order;
    std::uint64_t total = 0;
    for (const cu::TensorInfo& tensor : header->tensors) {
        const std::size_t bytes = cu::detail::checked_size(tensor).value();
        require(header->storage[views.size()].offset + bytes <= header->data_bytes);
        total += bytes;
        order.push_back(views.size());
        views.push_back(cu::detail::TensorAccess::make(tensor, cu::detail::Region()));
    }
    require(total == header->data_bytes);

    const auto written = is_npy ? cu::detail::format_npy(header->tensors.at(0))
                                : cu::detail::format_safetensors(views, order, header->metadata);
    if (!written) {
        return require(written.error().cause().starts_with("safetensors has no C128"));
    }
    require(cu::detail::recognise(written->substr(0, cu::detail::recognised_bytes)) ==
            (is_npy ? cu::detail::Content::npy : cu::detail::Content::safetensors));
    const auto again = is_npy ? cu::detail::parse_npy(written->substr(10))
                              : cu::detail::parse_safetensors(written->substr(8));
    require(again && again->tensors == header->tensors && again->metadata == header->metadata);
}

void check_index(const cu::Result<cu::detail::ShardIndex>& index) {
    if (!index) {
        return require(is_tidy(index.error(), cu::ErrorKind::io));
    }
    for (const auto& [tensor, shard] : index->files) {
        require(!shard.empty() && !shard.starts_with('/') &&
                ("/" + shard + "/").find("/../") == std::string::npos);
    }
}

} // namespace

void try_input(std::string_view input) {
    if (!cu::detail::recognise(input.substr(0, cu::detail::recognised_bytes))) {
        require(is_tidy(cu::detail::unrecognised(input), cu::ErrorKind::io));
    }
    check_header(cu::detail::parse_safetensors(input), false);
    check_header(cu::detail::parse_npy(input), true);
    check_index(cu::detail::parse_index(input));
}
