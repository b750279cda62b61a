module = {
  'partitions': ['bytes', 'element', 'tensor', 'load', 'save'],
  'inner': ['input', 'extents', 'json', 'header', 'model'],
  'sources': ['adopt', 'bytes', 'direct', 'element', 'extents', 'index', 'input', 'json', 'load', 'model', 'npy',
              'recognise', 'safetensors', 'save', 'tensor'],
  'dependencies': json_dep,
}
