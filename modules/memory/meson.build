module = {
  'partitions': ['cores', 'pages', 'pointer', 'block', 'uses', 'mapping', 'raw', 'source',
                 'allocator', 'span', 'buffer', 'pinned', 'managed'],
  'inner': ['heap', 'direct', 'backing', 'shard', 'pool'],
  'sources': ['allocator', 'backing', 'block', 'cores', 'direct', 'heap', 'managed', 'mapping',
              'pages', 'pinned', 'pointer', 'pool', 'raw', 'shard', 'source', 'synchronous', 'uses'],
}
