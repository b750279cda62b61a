configure_file(input: 'view_text.h.in', output: 'view_text.h',
  configuration: {'text': fs.read('../../include/ferrocu/view.hpp')})

module = {
  'partitions': ['grid', 'tracked', 'argument', 'launch', 'typed', 'code', 'graph', 'runtime'],
  'shared': ['signature', 'detail'],
  'inner': ['image', 'check', 'names', 'probe', 'source', 'nvrtc', 'compiled', 'tokens'],
  'sources': ['cache', 'check', 'code', 'compile', 'cubin', 'fingerprint', 'graph', 'image',
              'includes', 'kernel', 'launch', 'link', 'mangled', 'names', 'nvrtc', 'occupancy',
              'pointer', 'probe', 'ptx', 'runtime', 'signature', 'source', 'tokens', 'unit'],
  'dependencies': declare_dependency(include_directories: '.'),
}
