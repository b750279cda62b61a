# The list from which tools/packaging/modules builds.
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
  'internal': true,
  'partitions': ['boundary', 'contexts'],
  'sources': ['boundary', 'contexts', 'plain', 'kept', 'ferrocu', 'ferrocu_memory', 'ferrocu_copies',
              'cuda_drv', 'gpu_mem_util', 'cuda_utils_arrays', 'cuda_utils_copies', 'cuda_utils_gpu'],
  'dependencies': declare_dependency(
    compile_args: '-DFERROCU_VERSION="@0@"'.format(meson.project_version())),
}
