module = {
  'partitions': ['allocator', 'span', 'buffer', 'pinned', 'managed'],
  'shared': ['mapping', 'raw', 'impl'],
  'inner': ['allocators', 'pool/heap', 'pool/backing', 'pool/shard'],
  'sources': ['allocator', 'direct', 'fork', 'impl', 'managed', 'mapping', 'memory', 'pinned',
              'pool/backing', 'pool/heap', 'pool/pool', 'pool/shard', 'raw'],
}
