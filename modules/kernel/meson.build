module = {
  'partitions': ['grid', 'argument', 'launch', 'code', 'graph'],
  'shared': ['signature', 'detail'],
  'inner': ['image', 'check', 'probe', 'tokens'],
  'sources': ['check', 'code', 'compile', 'fatbin', 'graph', 'image', 'launch', 'mangled',
              'pointer', 'probe', 'ptx', 'signature', 'tokens'],
}
