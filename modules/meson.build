# Meson's own support for modules fails on current compilers, so each unit that others import is
# an ordinary target whose compiled interface is a side output.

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
    module_objects += static_library(name, sources, pic: true,
      dependencies: [unit_dep, module.get('dependencies', [])],
      override_options: cpp20, build_by_default: false).extract_all_objects(recursive: false)
  endif
endforeach
