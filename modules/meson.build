# The list from which tools/modules builds.
#
# Each module imports only those before it. Its folder's meson.build sets `module`, with any of:
#   partitions    in order; each imports only those before it, and comes before the interface
#   inner         partitions for the module's implementation alone
#   sources       implementation units
#   dependencies  what the implementation units need besides
modules = []
foreach name : ['std', 'error', 'driver', 'trace', 'device', 'context', 'stream', 'memory',
                'kernel', 'transfer', 'array', 'share', 'workspace', 'ferrocu']
  module = {}
  if fs.is_file(name / 'meson.build')
    subdir(name)
  endif
  modules += module + {'name': name}
endforeach
modules += {
  'name': 'capi',
  'folder': '../capi',
  'partitions': ['boundary', 'contexts'],
  'sources': ['boundary', 'contexts'],
}
