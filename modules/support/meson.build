module = {
  'internal': true,
  'partitions': ['text', 'waiting', 'system_files', 'affinity', 'cores', 'workers', 'host_memory', 'pages',
                 'host_copy'],
  'sources': ['affinity', 'cores', 'host_copy', 'host_memory', 'pages', 'system_files', 'text', 'waiting',
              'workers'],
}
