# g++ 14 cannot build these modules as they are written: it writes a `ferrocu.std` that it cannot
# read back, and without that module it runs out of source locations or crashes while it merges
# each unit's copy of the standard library. So it gets the same code in a form with one copy:
#   - importers get one module that holds all the interfaces, under each of the modules' names
#   - the implementation units are plain C++, with each interface as a header

awk = find_program('awk')
anchor = ['-v', 'build_root=' + meson.global_build_root(), '-f', meson.current_source_dir() / 'anchor.awk']
unfold = generator(awk, output: '@PLAINNAME@', capture: true,
  arguments: anchor + ['-f', meson.current_source_dir() / 'unfold.awk', '@INPUT@'])

headers = []
folded = files('support.ixx')
foreach unit : units
  header = unit['name'].replace(':', '-') + '.hpp'
  headers += custom_target(header, input: unit['source'], output: header, capture: true,
    command: [awk, anchor, '-f', files('unfold.awk'), '@INPUT@'])
  if unit['public']
    folded += unit['source']
  endif
endforeach
headers_dep = declare_dependency(sources: headers, include_directories: '.', dependencies: base_dep)

interfaces = [{
  'name': 'ferrocu',
  'public': true,
  'source': custom_target('ferrocu.ixx', input: folded, output: 'ferrocu.ixx', capture: true,
    command: [awk, anchor, '-f', files('fold.awk'), '@INPUT@']),
}]
foreach module : modules
  if module['name'] not in ['std', 'ferrocu', 'capi']
    name = 'ferrocu.' + module['name']
    interfaces += {
      'name': name,
      'public': true,
      'source': configure_file(input: 'alias.ixx.in', output: name + '.ixx', configuration: {'name': name}),
    }
  endif
endforeach
