module = {
  'partitions': ['vector', 'host', 'generate', 'text'],
  'inner': ['growable', 'output'],
  'sources': ['generate', 'growable', 'host', 'output', 'text', 'vector'],
}
