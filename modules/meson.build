# Meson's own support for modules fails on current compilers, so each unit that others import is
# an ordinary target whose compiled interface is a side output.

# Each module imports only those before it. A partition imports only those before it, and comes
# before its module's interface; `inner` partitions are for the module's implementation alone.
modules = [
  {'name': 'std'},
  {'name': 'error', 'partitions': ['result', 'text'], 'sources': ['result', 'text']},
  {'name': 'driver', 'sources': ['driver']},
  {'name': 'device', 'partitions': ['pci'], 'sources': ['choose', 'device', 'pci']},
  {
    'name': 'context',
    'partitions': ['identity', 'waiting', 'core', 'timeline', 'deferred', 'partition'],
    'sources': ['context', 'core', 'deferred', 'identity', 'partition', 'timeline'],
  },
  {'name': 'stream', 'partitions': ['event', 'queue', 'timer'], 'sources': ['event', 'queue', 'timer']},
  {
    'name': 'memory',
    'partitions': ['cores', 'pages', 'pointer', 'block', 'uses', 'mapping', 'raw', 'source',
                   'allocator', 'span', 'buffer', 'pinned', 'managed'],
    'inner': ['heap', 'direct', 'backing', 'shard', 'pool'],
    'sources': ['allocator', 'backing', 'block', 'cores', 'direct', 'heap', 'managed', 'mapping',
                'pages', 'pinned', 'pointer', 'pool', 'raw', 'shard', 'source', 'uses'],
  },
  {
    'name': 'transfer',
    'partitions': ['stores', 'settings', 'copy', 'fill'],
    'inner': ['crew', 'ring', 'staging'],
    'sources': ['copy', 'crew', 'fill', 'ring', 'settings', 'staging', 'stores'],
  },
  {'name': 'ferrocu'},
  {
    'name': 'capi',
    'folder': '../capi',
    'partitions': ['boundary', 'contexts'],
    'sources': ['boundary', 'contexts'],
  },
]

try_dep = declare_dependency(include_directories: include_directories('error/include'))
base_dep = declare_dependency(
  # Through a dependency, never cpp_args: there -fmodules-ts turns on Meson's own scanner.
  # The clang pair does nothing but stop ccache, which would serve stale importers.
  compile_args: is_clang ? ['-fmodules', '-fno-modules'] : ['-fmodules-ts', '-Mno-modules'],
  # -pthread must match between an interface and its importers.
  dependencies: [cuda_dep, gsl_dep, expected_dep, try_dep, dependency('threads'), dependency('dl')],
)

module_objects = []
imports_dep = base_dep
foreach module : modules
  short = module['name']
  folder = module.get('folder', short)
  name = short == 'ferrocu' ? short : 'ferrocu.' + short
  unit_dep = imports_dep
  if short == 'capi'
    # What users import ends here.
    modules_dep = imports_dep
    unit_dep = declare_dependency(dependencies: [unit_dep, c_headers_dep])
  endif
  foreach unit : module.get('partitions', []) + [short] + module.get('inner', [])
    source = folder / unit + '.ixx'
    unit_name = unit == short ? name : name + ':' + unit
    id = unit_name.replace(':', '-')
    compiled = meson.current_build_dir() / id + '.pcm' # g++ uses gcm.cache in the build root
    target = static_library(id + '.ixx', source,
      cpp_args: is_clang ? ['-xc++-module', '-fmodule-output=' + compiled] : ['-xc++'],
      dependencies: unit_dep, pic: true, override_options: cpp20, build_by_default: false)
    module_objects += target.extract_all_objects(recursive: false)

    # `sources` orders importers after the interface, and --imacros puts the stamp in their
    # depfiles. Its path must be relative: to ninja an absolute one is another file.
    stamp = custom_target(id + '.stamp.h', input: target, output: id + '.stamp.h',
      command: ['touch', '@OUTPUT@'])
    arguments = ['--imacros=' + stamp.full_path().split(meson.global_build_root() + '/')[-1]]
    if is_clang
      arguments += '-fmodule-file=@0@=@1@'.format(unit_name, compiled)
    endif
    unit_dep = declare_dependency(sources: stamp, compile_args: arguments, dependencies: unit_dep)
    if unit not in module.get('inner', [])
      imports_dep = unit_dep
    endif
  endforeach

  sources = []
  foreach source : module.get('sources', [])
    sources += folder / source + '.cpp'
  endforeach
  if sources.length() > 0
    module_objects += static_library(name, sources, dependencies: unit_dep, pic: true,
      override_options: cpp20, build_by_default: false).extract_all_objects(recursive: false)
  endif
endforeach
