/// Peer access, RDMA buffers, dma-buf and IPC.
export module ferrocu.share;
