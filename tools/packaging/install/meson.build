# What other projects use: from a subproject, and from an installed copy.

# A parent's tests name this in `depends`, and give its path in FERROCU_DRIVER.
simulator = sim_lib
meson.override_dependency('ferrocu-sim', sim_dep)

if not is_top
  subdir_done()
endif

install_subdir('../../../include/ferrocu', install_dir: get_option('includedir'))
install_data('../../../LICENSE', install_dir: get_option('datadir') / 'licenses/ferrocu')

# Types of these two are in the ABI, so users get the versions that the library was built with.
third_party = get_option('includedir') / 'ferrocu/third-party'
foreach header, dep : {'tl/expected.hpp': expected_dep, 'gsl/gsl': gsl_dep}
  folder = dep.get_variable(internal: 'headers', default_value: '')
  if folder == ''
    # Only the compiler knows where on its path a header is.
    depfile = meson.current_build_dir() / fs.parent(header) + '.d'
    cxx.has_header(header, dependencies: dep, prefix: '#include <@0@>'.format(header),
      args: ['-MD', '-MF', depfile], required: true)
    folder = fs.parent(run_command('grep', '-om1', '[^ ]*/' + header + '\\>', depfile, check: true).stdout().split()[0])
  endif
  install_subdir(folder, install_dir: third_party)
endforeach

# Compiled interfaces only suit the flags that they were made with, so importers get the sources.
module_dir = get_option('datadir') / 'ferrocu/modules'
settings = {'version': meson.project_version()}
foreach compiler, units : {'clang': public_units, 'gcc': gcc_units}
  names = []
  foreach unit : units
    names += unit['name']
    install_data(unit['source'], rename: unit['name'].replace(':', '-') + '.ixx',
      install_dir: module_dir / compiler)
  endforeach
  settings += {compiler + '_interfaces': ' '.join(names)}
endforeach
install_data('../modules/interfaces/meson.build', install_dir: module_dir / 'interfaces')

# Naming /usr/include would put it ahead of the standard library's own headers.
cuda_include = toolkit == '/usr' ? '' : toolkit / 'include'
settings += {'cuda_include': cuda_include}

# Only flags that nvcc and C compilers take too, so no -std, -pthread or -Wl.
import('pkgconfig').generate(
  name: 'ferrocu',
  description: 'Safe and fast host-side CUDA',
  subdirs: ['.', 'ferrocu/legacy'],
  extra_cflags: ['-isystem', '${includedir}/ferrocu/third-party'] +
                (cuda_include == '' ? [] : ['-I' + cuda_include]),
  libraries: ['-L${libdir}', '-lferrocu'],
  libraries_private: ['-lstdc++', '-lm', '-ldl', '-lpthread'],
  variables: {
    'moduledir': '${prefix}' / module_dir,
    'simulator': '${libdir}/ferrocu/sim/libcuda.so.1',
  },
)

cmake_dir = get_option('libdir') / 'cmake/ferrocu'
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
