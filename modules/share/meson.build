module = {
  'partitions': ['active', 'peer', 'rdma', 'ipc'],
  'sources': ['active', 'ipc', 'peer', 'rdma'],
}
