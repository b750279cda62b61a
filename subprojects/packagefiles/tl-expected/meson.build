project('tl-expected', version: '1.3.1')

meson.override_dependency('tl-expected',
  declare_dependency(include_directories: include_directories('include', is_system: true),
    # ferrocu installs them beside the interfaces that include them.
    variables: {'headers': meson.current_source_dir() / 'include/tl'}))
