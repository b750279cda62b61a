/// Errors as values: `CudaError` and `Result`.
export module ferrocu.error;

export import :result;
export import :text;
