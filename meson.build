# No cpp_std among the defaults: importers must be compiled with the same standard as the modules,
# so a subproject takes its parent's.
project('ferrocu', 'cpp',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0.0',
  default_options: ['buildtype=release', 'optimization=2', 'warning_level=3', 'pkgconfig.relocatable=true'],
)

cxx = meson.get_compiler('cpp')
is_clang = cxx.get_id() == 'clang'
if not (is_clang or cxx.get_id() == 'gcc') or cxx.version().version_compare(is_clang ? '<15' : '<11')
  error('ferrocu needs g++ 11 or clang 15 or later, not @0@ @1@: set CXX and set up a new build folder'.format(cxx.get_id(), cxx.version()))
endif
can_import = cxx.version().version_compare(is_clang ? '>=19' : '>=14')

cpp20 = ['unity=off']
if get_option('cpp_std').split('++')[-1] not in ['20', '2a', '23', '2b', '26', '2c']
  cpp20 += 'cpp_std=c++20'
endif

is_top = not meson.is_subproject()
has_tests = is_top and get_option('tools') and get_option('tests')
# Work on ferrocu compiles each file as the module unit that it is. All other builds compile one
# unfolded file for each module, which any compiler can do, and in a fraction of the time.
builds_units = has_tests and is_clang and can_import
# A program's files compile as one, in half the time, so their private names must differ.
as_one = cpp20 + ['unity=on', 'unity_size=24']
fs = import('fs')

# The toolkit. Meson cannot read the environment, so a shell does.
toolkit = get_option('toolkit')
if toolkit == ''
  toolkit = run_command('sh', files('tools/packaging/find-toolkit'), check: false).stdout().strip()
  if toolkit == ''
    error('the CUDA Toolkit was not found: install it, or name its folder in CUDA_PATH or -Dtoolkit=')
  endif
endif
if not fs.is_file(toolkit / 'include/cuda.h')
  error('@0@ is not a CUDA Toolkit: it has no include/cuda.h'.format(toolkit))
endif
message('CUDA Toolkit:', toolkit)
cuda_dep = declare_dependency(
  # Naming /usr/include would put it ahead of the standard library's own headers.
  include_directories: toolkit == '/usr' ? [] : include_directories(toolkit / 'include', is_system: true),
)
if cxx.get_define('CUDA_VERSION', prefix: '#include <cuda.h>', args: '-I' + toolkit / 'include').to_int() < 12080
  error('ferrocu needs the headers of CUDA 12.8 or later, and @0@ is older: name another toolkit in CUDA_PATH or -Dtoolkit='.format(toolkit))
endif

# A header on the default path comes first: the packages' CMake files add -I/usr/include, which
# breaks a compiler that has its own sysroot.
gsl_dep = cxx.has_header('gsl/gsl') ? declare_dependency() : dependency('Microsoft.GSL', include_type: 'system')
expected_dep = cxx.has_header('tl/expected.hpp') ? declare_dependency() : dependency('tl-expected', include_type: 'system')
json_dep = cxx.has_header('nlohmann/json.hpp') ? declare_dependency() : dependency('nlohmann_json', include_type: 'system')

c_headers_dep = declare_dependency(include_directories: 'capi/include', dependencies: cuda_dep)

subdir('tools/packaging')
subdir('modules')
subdir('tools/packaging/modules')
subdir('capi')
subdir('tools/sim')
subdir('tools/packaging/install')

if is_top and get_option('tools')
  cli11_dep = cxx.has_header('CLI/CLI.hpp') ? declare_dependency() : dependency('CLI11', include_type: 'system')
  subdir('tools/boost')
  subdir('tools/cli')
endif
if has_tests
  add_languages('c', native: false)
  doctest_dep = cxx.has_header('doctest/doctest.h') ? declare_dependency() : dependency('doctest', include_type: 'system')
  subdir('examples')
  subdir('tests')
endif
