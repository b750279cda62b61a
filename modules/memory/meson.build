module = {
  'partitions': ['allocator', 'span', 'buffer', 'pinned', 'managed'],
  'shared': ['mapping', 'raw', 'impl'],
  'inner': ['allocators', 'pool/heap', 'pool/backing', 'pool/shard', 'pool/table',
            'pool/arena'],
  'sources': ['allocator', 'direct', 'foreign', 'fork', 'guards', 'impl', 'managed', 'mapping', 'memory', 'pinned',
              'pool/arena', 'pool/backing', 'pool/heap', 'pool/pool', 'pool/shard', 'pool/table',
              'raw'],
}
