module = {
  'partitions': ['vector', 'host', 'generate', 'text'],
  'inner': ['mapped', 'output'],
  'sources': ['generate', 'host', 'mapped', 'output', 'text', 'vector'],
}
