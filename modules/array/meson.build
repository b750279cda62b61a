module = {
  'partitions': ['vector', 'host', 'generate', 'text'],
  'inner': ['growable', 'output', 'detail'],
  'sources': ['generate', 'growable', 'host', 'output', 'text', 'vector'],
}
