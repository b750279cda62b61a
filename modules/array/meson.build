module = {
  'partitions': ['vector', 'host', 'text'],
  'inner': ['mapped', 'output'],
  'sources': ['host', 'mapped', 'output', 'text', 'vector'],
}
