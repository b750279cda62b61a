module = {
  'partitions': ['vector', 'host', 'generate', 'text'],
  'inner': ['growable', 'signals', 'output'],
  'sources': ['generate', 'growable', 'host', 'output', 'replace', 'signals', 'text', 'vector'],
}
