# Compiles `interfaces` with `interface_dep`, and sets:
#   interface_library         their objects
#   interface_deps            for code that imports one of them, by name
#   installed_interfaces_dep  for code that imports any that is installed
# A unit may import those before it, but an installed one only installed ones, and an inner one
# serves its own module alone, so that editing it rebuilds no other.
# This file is installed too, for projects that import the modules.
#
# Meson's own support for modules fails on current compilers, so each unit is an ordinary target
# whose compiled interface is a side output.

installed_interfaces_dep = declare_dependency(
  # Through a dependency, never cpp_args: there -fmodules-ts turns on Meson's own scanner.
  # The clang pair does nothing but stop ccache, which would serve stale importers.
  compile_args: is_clang ? ['-fmodules', '-fno-modules'] : ['-fmodules-ts', '-Mno-modules'],
  # -pthread must match between an interface and its importers.
  dependencies: [interface_dep, dependency('threads')],
)
earlier_dep = installed_interfaces_dep
unit_dep = earlier_dep
interface_objects = []
interface_deps = {}
foreach unit : interfaces
  is_installed = unit.get('installed', true)
  is_inner = unit.get('inner', false)
  unit_dep = is_inner ? unit_dep : earlier_dep

  id = unit['name'].replace(':', '-')
  compiled = meson.current_build_dir() / id + '.pcm' # g++ uses gcm.cache in the build root
  target = static_library(id + '.ixx', unit['source'],
    cpp_args: is_clang ? ['-xc++-module', '-fmodule-output=' + compiled] : ['-xc++'],
    dependencies: is_installed ? installed_interfaces_dep : unit_dep,
    pic: true, override_options: cpp20, build_by_default: false)
  interface_objects += target.extract_all_objects(recursive: false)

  # `sources` orders importers after the interface, and --imacros puts the stamp in their
  # depfiles. Its path must be relative: to ninja an absolute one is another file.
  stamp = custom_target(id + '.stamp.h', input: target, output: id + '.stamp.h',
    command: ['touch', '@OUTPUT@'])
  arguments = ['--imacros=' + stamp.full_path().split(meson.global_build_root() + '/')[-1]]
  if is_clang
    arguments += '-fmodule-file=@0@=@1@'.format(unit['name'], compiled)
  endif
  unit_dep = declare_dependency(sources: stamp, compile_args: arguments, dependencies: unit_dep)
  interface_deps += {unit['name']: unit_dep}
  earlier_dep = is_inner ? earlier_dep : unit_dep
  if is_installed
    installed_interfaces_dep = declare_dependency(sources: stamp, compile_args: arguments,
      dependencies: installed_interfaces_dep)
  endif
endforeach
interface_library = static_library('ferrocu-interfaces', objects: interface_objects,
  pic: true, build_by_default: false)
