module = {
  'internal': true,
  'before': ['region'],
  'partitions': ['failures', 'context', 'scope', 'history', 'deferred', 'timeline', 'footprint',
                 'block', 'addresses', 'classifier', 'uses', 'capture', 'submit', 'order'],
  'shared': ['caches'],
  'sources': ['addresses', 'block', 'capture', 'classifier', 'context', 'context_table', 'deferred',
              'failures', 'footprint', 'history', 'order', 'scope', 'submit', 'timeline',
              'timeline_order', 'timeline_set', 'uses', 'caches'],
}
