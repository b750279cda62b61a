module = {
  'internal': true,
  'partitions': ['text', 'waiting', 'cores', 'workers', 'pages', 'host_copy'],
  'sources': ['cores', 'host_copy', 'pages', 'text', 'workers'],
}
