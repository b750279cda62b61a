real_driver = 'libferrocu-real-driver.so'
spare_links = 16
boost_dep = declare_dependency(dependencies: unfolded_dep, compile_args: [
  '-DFERROCU_REAL_DRIVER="@0@"'.format(real_driver), '-DFERROCU_SPARE_LINKS=@0@'.format(spare_links)])

# The folder of links that it is loaded from, and then those with the spare links.
boost_run_path = '$ORIGIN'
foreach number : range(spare_links)
  boost_run_path += ':$ORIGIN/@0@'.format(number)
endforeach

# Linking to it only records its soname, which the launcher makes a link to the driver.
driver_stand_in = shared_module('driver_stand_in',
  configure_file(output: 'empty.cpp', capture: true, command: ['true']),
  link_args: '-Wl,-soname,' + real_driver, build_by_default: false)

# It goes into programs that bring a C++ runtime of their own, which may be older or newer. A
# sanitizer must see the runtime's calls.
own_runtime = ['-static-libstdc++', '-static-libgcc']
if get_option('b_sanitize') != 'none' or not cxx.links('int main() { throw 0; }', args: own_runtime)
  own_runtime = []
endif

boost_exports = meson.current_source_dir() / 'library/exports.map'
# With a private copy of the engine, so that a program's own is never entered from within itself.
boost_lib = shared_module('ferrocu-boost',
  'library/entry_points.cpp', 'library/examine.cpp', 'library/make.cpp', 'tally.cpp',
  link_with: static_lib,
  dependencies: [boost_dep, system_deps],
  override_options: as_one,
  link_args: own_runtime + ['-Wl,-soname,libcuda.so.1', '-Wl,-z,nodelete',
    '-Wl,-Bsymbolic', '-Wl,--version-script=' + boost_exports,
    '-Wl,--push-state,--no-as-needed,@0@,--pop-state'.format(driver_stand_in.full_path())],
  link_depends: [boost_exports, driver_stand_in],
  build_rpath: boost_run_path, install_rpath: boost_run_path,
  install: true,
  # Away from the loader's search path, where ldconfig would give it the driver's name.
  install_dir: get_option('libdir') / 'ferrocu')

boost_launcher_dep = declare_dependency(include_directories: '..',
  link_with: static_library('boost_launcher', 'launcher/folder.cpp', 'launcher/reporter.cpp',
    'tally.cpp', dependencies: boost_dep, override_options: as_one))
