module = {
  'partitions': ['current', 'peer', 'rdma', 'ipc'],
  'sources': ['current', 'ipc', 'peer', 'rdma'],
}
