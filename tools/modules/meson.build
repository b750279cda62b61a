# Builds the `modules` that modules/meson.build lists, and sets:
#   module_objects  their code
#   modules_dep     for code that imports them
#   imports_dep     for the C layer, which imports `ferrocu.capi` too
#   interfaces      the units that an importer's build compiles, in order

base_dep = declare_dependency(
  include_directories: include_directories('../../modules/error/include'),
  # -pthread must match between an interface and its importers.
  dependencies: [c_headers_dep, gsl_dep, expected_dep, dependency('threads'), dependency('dl')],
)

units = []
implementations = []
foreach module : modules
  short = module['name']
  folder = '../../modules' / module.get('folder', short)
  name = short == 'ferrocu' ? short : 'ferrocu.' + short
  inner = module.get('inner', [])
  foreach unit : module.get('partitions', []) + [short] + inner
    units += {
      'name': unit == short ? name : name + ':' + unit,
      'source': files(folder / unit + '.ixx'),
      'inner': unit in inner,
      'public': unit not in inner and short != 'capi',
    }
  endforeach
  sources = []
  foreach source : module.get('sources', [])
    sources += files(folder / source + '.cpp')
  endforeach
  if sources.length() > 0
    implementations += {
      'name': name,
      'sources': sources,
      'last_unit': units[-1]['name'],
      'dependencies': module.get('dependencies', []),
    }
  endif
endforeach

if is_clang
  interfaces = units
  subdir('interfaces')
  module_objects = interface_objects
  modules_dep = interface_deps['ferrocu']
  imports_dep = interface_deps['ferrocu.capi']
else
  subdir('gcc')
  subdir('interfaces')
  module_objects = interface_objects
  modules_dep = interface_deps[interfaces[-1]['name']]
  imports_dep = headers_dep
endif

foreach module : implementations
  module_objects += static_library(module['name'],
    is_clang ? module['sources'] : unfold.process(module['sources']),
    dependencies: [is_clang ? interface_deps[module['last_unit']] : headers_dep, module['dependencies']],
    pic: true, override_options: cpp20, build_by_default: false).extract_all_objects(recursive: false)
endforeach
