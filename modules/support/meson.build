module = {
  'internal': true,
  'partitions': ['text', 'waiting', 'paths', 'system_files', 'affinity', 'cores', 'workers',
                 'host_memory', 'pages', 'host_copy', 'fatbin'],
  'sources': ['affinity', 'cores', 'fatbin', 'host_copy', 'host_memory', 'pages', 'paths', 'system_files',
              'text', 'waiting', 'workers'],
}
