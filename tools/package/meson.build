# What other projects use: from a subproject, and from an installed copy.

# A parent's tests name this in `depends`, and give its path in FERROCU_DRIVER.
simulator = sim_lib
meson.override_dependency('ferrocu-sim', sim_dep)

if not is_top
  subdir_done()
endif

# Compiled interfaces only suit the flags that they were made with, so importers get the sources.
module_dir = get_option('datadir') / 'ferrocu/modules'
interface_names = []
to_install = []
foreach unit : interfaces
  if unit['public']
    interface_names += unit['name']
    to_install += [unit['name'].replace(':', '-') + '.ixx', unit['source']]
  endif
endforeach
meson.add_install_script(files('install-interfaces'), module_dir, to_install)
install_headers('../../modules/error/include/ferrocu/try.hpp', subdir: 'ferrocu')
install_data('../modules/interfaces/meson.build', install_dir: module_dir / 'interfaces')
install_data('../../LICENSE', install_dir: get_option('datadir') / 'licenses/ferrocu')

# Headers that came from a wrap are nowhere else on the system.
install_emptydir(module_dir / 'include')
foreach dep : [gsl_dep, expected_dep]
  folder = dep.get_variable(internal: 'headers', default_value: '')
  if folder != ''
    install_subdir(folder, install_dir: module_dir / 'include')
  endif
endforeach

# Naming /usr/include would put it ahead of the standard library's own headers.
cuda_include = toolkit == '/usr' ? '' : toolkit / 'include'

import('pkgconfig').generate(
  name: 'ferrocu',
  description: 'Safe and fast host-side CUDA',
  subdirs: ['.', 'ferrocu/legacy'],
  extra_cflags: cuda_include == '' ? [] : ['-I' + cuda_include],
  libraries: ['-L${libdir}', '-lferrocu'],
  libraries_private: ['-lstdc++', '-lm', '-ldl', '-pthread'],
  variables: {
    'moduledir': '${prefix}' / module_dir,
    'simulator': '${libdir}/ferrocu/sim/libcuda.so.1',
  },
)

cmake_dir = get_option('libdir') / 'cmake/ferrocu'
settings = {
  'version': meson.project_version(),
  'compiler': cxx.get_id(),
  'cuda_include': cuda_include,
  'interfaces': ' '.join(interface_names),
}
# Relative, so that the prefix can be moved.
foreach name, folder : {'libdir': get_option('libdir'), 'includedir': get_option('includedir'), 'moduledir': module_dir}
  settings += {name: run_command('realpath', '-ms', '--relative-to', get_option('prefix') / cmake_dir,
    get_option('prefix') / folder, check: true).stdout().strip()}
endforeach
foreach file : ['ferrocuConfig.cmake', 'ferrocuConfigVersion.cmake']
  configure_file(input: file + '.in', output: file, format: 'cmake@', configuration: settings,
    install_dir: cmake_dir)
endforeach
configure_file(input: 'meson.build.in', output: 'meson.build', configuration: settings,
  install_dir: module_dir)
