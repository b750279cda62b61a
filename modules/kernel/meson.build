module = {
  'partitions': ['grid', 'argument', 'launch', 'code', 'graph'],
  'shared': ['signature', 'detail'],
  'inner': ['image', 'check', 'probe', 'source', 'nvrtc', 'tokens'],
  'sources': ['check', 'code', 'compile', 'cubin', 'graph', 'image', 'includes', 'launch',
              'mangled', 'nvrtc', 'pointer', 'probe', 'ptx', 'signature', 'source', 'tokens'],
}
