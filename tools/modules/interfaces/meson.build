# Compiles `interfaces`, each of which may import those before it, and sets `interface_objects`
# and `interface_deps`, by name. This file is also installed, for projects that import the modules.
#
# Meson's own support for modules fails on current compilers, so each unit is an ordinary target
# whose compiled interface is a side output.

earlier_dep = declare_dependency(
  # Through a dependency, never cpp_args: there -fmodules-ts turns on Meson's own scanner.
  # The clang pair does nothing but stop ccache, which would serve stale importers.
  compile_args: is_clang ? ['-fmodules', '-fno-modules'] : ['-fmodules-ts', '-Mno-modules'],
  dependencies: base_dep,
)
unit_dep = earlier_dep
interface_objects = []
interface_deps = {}
foreach unit : interfaces
  # An inner partition is for its own module alone, so editing it rebuilds no other.
  is_inner = unit.get('inner', false)
  if not is_inner
    unit_dep = earlier_dep
  endif

  id = unit['name'].replace(':', '-')
  compiled = meson.current_build_dir() / id + '.pcm' # g++ uses gcm.cache in the build root
  target = static_library(id + '.ixx', unit['source'],
    cpp_args: is_clang ? ['-xc++-module', '-fmodule-output=' + compiled] : ['-xc++'],
    dependencies: unit_dep, pic: true, override_options: cpp20, build_by_default: false)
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
  if not is_inner
    earlier_dep = unit_dep
  endif
endforeach
