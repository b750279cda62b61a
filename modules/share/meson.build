module = {
  'partitions': ['current', 'peer', 'rdma', 'ipc'],
  'shared': ['detail'],
  'sources': ['current', 'ipc', 'peer', 'rdma'],
}
