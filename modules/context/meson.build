module = {
  'partitions': ['identity', 'waiting', 'core', 'timeline', 'deferred', 'partition'],
  'sources': ['context', 'core', 'deferred', 'identity', 'partition', 'timeline'],
}
