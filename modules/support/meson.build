module = {
  'internal': true,
  'partitions': ['text', 'waiting', 'paths', 'system_files', 'affinity', 'cores', 'workers',
                 'host_memory', 'pages', 'host_copy'],
  'sources': ['affinity', 'cores', 'host_copy', 'host_memory', 'pages', 'paths', 'system_files',
              'text', 'waiting', 'workers'],
}
