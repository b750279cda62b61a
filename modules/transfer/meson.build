module = {
  'partitions': ['stores', 'settings', 'copy', 'fill'],
  'inner': ['crew', 'ring', 'staging'],
  'sources': ['copy', 'crew', 'fill', 'ring', 'settings', 'staging', 'stores'],
}
