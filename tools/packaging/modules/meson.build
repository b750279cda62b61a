# Builds the `modules` that modules/meson.build lists, and sets:
#   module_objects  the library's code
#   header_dep      for code that includes the headers
#   import_dep      the same, and for code that imports the modules if the compiler can
#   internal_dep    for the project's own programs, whose includes import if the compiler can

base_dep = declare_dependency(
  include_directories: include_directories('../../../include'),
  dependencies: [c_headers_dep, gsl_dep, expected_dep],
)
private_dep = declare_dependency(compile_args: '-DFERROCU_INTERNAL',
  include_directories: include_directories('../../../modules/builtin'),
  dependencies: [dependency('threads'), dependency('dl')])

# One entry for each named module, with its units in the order of their imports.
named_modules = []
implementations = []
foreach module : modules
  short = module['name']
  folder = '../../../modules' / module.get('folder', short)
  name = short == 'ferrocu' ? short : 'ferrocu.' + short
  inner = module.get('inner', [])
  foreach file : module.get('before', []) + [short] + module.get('shared', []) + inner
    is_main = file == short
    named = {
      'name': is_main ? name : name + '.' + fs.name(file),
      'installed': is_main ? not module.get('internal', false) : file in module.get('before', []),
      'inner': file in inner,
    }
    units = []
    foreach partition : is_main ? module.get('partitions', []) : []
      units += named + {'name': name + ':' + fs.name(partition), 'source': files(folder / partition + '.ixx')}
    endforeach
    units += named + {'source': files(folder / file + '.ixx')}
    named_modules += named + {'units': units}
  endforeach
  sources = []
  foreach file : module.get('sources', [])
    sources += files(folder / file + '.cpp')
  endforeach
  if sources.length() > 0
    implementations += module + {'sources': sources, 'last_unit': named_modules[-1]['name']}
  endif
endforeach

subdir('ferrocu')
header_dep = declare_dependency(sources: installed_headers, include_directories: '.', dependencies: base_dep)

public_units = []
all_units = []
foreach named : named_modules
  all_units += named['units']
  public_units += named['installed'] ? named['units'] : []
endforeach
subdir('gcc')

import_dep = header_dep
internal_dep = declare_dependency(sources: internal_headers, dependencies: [header_dep, private_dep])
unfolded_dep = internal_dep
if can_import
  interfaces = is_clang ? public_units : gcc_units
  interfaces = builds_units ? all_units : interfaces
  interface_dep = declare_dependency(dependencies: builds_units ? [header_dep, private_dep] : header_dep)
  subdir('interfaces')
  import_dep = declare_dependency(link_with: interface_library, dependencies: installed_interfaces_dep)
endif
if builds_units
  internal_dep = declare_dependency(compile_args: '-DFERROCU_IMPORT', link_with: interface_library,
    dependencies: [unfolded_dep, interface_deps['ferrocu']])
endif

module_libraries = {}
module_objects = []
foreach module : implementations
  name = 'ferrocu.' + module['name']
  library = static_library(name,
    builds_units ? module['sources'] : custom_target(name + '.cpp',
      input: module['sources'], output: name + '.cpp', command: unfold_source),
    cpp_args: '-fno-semantic-interposition',
    dependencies: [builds_units ? interface_deps[module['last_unit']] : unfolded_dep,
                   module.get('dependencies', [])],
    pic: true, override_options: cpp20 + ['b_lto=false'], build_by_default: false)
  module_libraries += {module['name']: library}
  module_objects += library.extract_all_objects(recursive: false)
endforeach
