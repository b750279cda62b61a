module = {
  'partitions': ['pointer', 'allocator', 'span', 'buffer', 'pinned', 'managed'],
  'shared': ['mapping', 'raw', 'impl'],
  'inner': ['allocators', 'pool/heap', 'pool/backing', 'pool/shard'],
  'sources': ['allocator', 'buffer', 'direct', 'impl', 'managed', 'mapping', 'pinned',
              'pointer', 'pool/backing', 'pool/heap', 'pool/pool', 'pool/shard', 'raw'],
}
