/// Files to the GPU and back: bytes, safetensors and .npy.
export module ferrocu.file;

export import :bytes;
export import :element;
export import :tensor;
export import :load;
export import :save;
