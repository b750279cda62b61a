module = {
  'partitions': ['texel', 'storage', 'object', 'tensor_map'],
  'sources': ['object', 'storage', 'tensor_map'],
}
