/// Sharing with the runtime API, other GPUs, network cards and other processes.
export module ferrocu.share;

export import :current;
export import :peer;
export import :rdma;
export import :ipc;
