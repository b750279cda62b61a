module = {
  'partitions': ['vector', 'host', 'generate', 'text'],
  'shared': ['descriptor', 'output'],
  'inner': ['growable', 'signals'],
  'sources': ['descriptor', 'generate', 'growable', 'host', 'output', 'replace', 'signals', 'text',
              'vector'],
}
