/// Everything but `ferrocu.driver`, which is imported by name where it is needed.
export module ferrocu;

export import ferrocu.error;
export import ferrocu.trace;
export import ferrocu.device;
export import ferrocu.context;
export import ferrocu.stream;
export import ferrocu.memory;
export import ferrocu.kernel;
export import ferrocu.transfer;
export import ferrocu.texture;
export import ferrocu.array;
export import ferrocu.file;
export import ferrocu.share;
export import ferrocu.workspace;
