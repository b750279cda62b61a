/// Memory that kernels read through the texture units, and through bulk copies.
export module ferrocu.texture;

export import :texel;
export import :storage;
export import :object;
export import :tensor_map;
