module = {
  'partitions': ['current', 'peer', 'rdma', 'ipc'],
  'shared': ['detail'],
  'inner': ['pieces'],
  'sources': ['current', 'ipc', 'peer', 'pieces', 'rdma'],
}
