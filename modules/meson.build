# The list from which tools/packaging/modules builds.
#
# Each module imports only those before it. Its folder's meson.build sets `module`, with any of:
#   internal      true if it is no part of the API, and so is not installed
#   partitions    of its interface; each imports only those before it
#   before        submodules that public templates need, which come before it and are installed
#   shared        submodules with what later modules need besides its API
#   inner         submodules for its own implementation
#   sources       implementation units
#   dependencies  what the implementation units need besides
# The file NAME.ixx or FOLDER/NAME.ixx holds the submodule ferrocu.MODULE.NAME.
modules = []
foreach name : ['std', 'support', 'error', 'driver', 'trace', 'device', 'tracking', 'context',
                'stream', 'memory', 'kernel', 'builtin', 'transfer', 'texture', 'array', 'file',
                'share', 'workspace', 'ferrocu']
  module = {}
  if fs.is_file(name / 'meson.build')
    subdir(name)
  endif
  modules += module + {'name': name}
endforeach

# The C layer is one more module, over all the others.
modules += {
  'name': 'capi',
  'folder': '../capi',
  'internal': true,
  'partitions': ['shared/errors', 'shared/contexts', 'shared/handles', 'shared/untracked',
                 'shared/kernels'],
  'sources': ['shared/errors', 'shared/contexts', 'shared/handles', 'shared/untracked',
              'ferrocu/contexts', 'ferrocu/copies', 'ferrocu/events', 'ferrocu/files', 'ferrocu/graphs',
              'ferrocu/launches', 'ferrocu/memory', 'ferrocu/modules', 'ferrocu/queued',
              'legacy/cuda_drv', 'legacy/gpu_mem_util',
              'legacy/cuda_utils_arrays', 'legacy/cuda_utils_copies', 'legacy/cuda_utils_gpu',
              'legacy/cuda_utils_status'],
  'dependencies': declare_dependency(
    compile_args: '-DFERROCU_VERSION="@0@"'.format(meson.project_version())),
}
