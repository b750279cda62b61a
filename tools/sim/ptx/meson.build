# The driver reads a module's declarations, and the interpreter its bodies.
ptx_syntax_sources = files(
  'syntax/bodies.cpp',
  'syntax/declarations.cpp',
  'syntax/lexer.cpp',
  'syntax/names.cpp',
  'syntax/program.cpp',
)
ptx_syntax = static_library('ptx_syntax', ptx_syntax_sources,
  override_options: quickly_built, gnu_symbol_visibility: 'hidden', pic: true, build_by_default: false)

ptx_sources = files(
  'access.cpp',
  'block.cpp',
  'decoder.cpp',
  'forms/asynchronous.cpp',
  'forms/atomic.cpp',
  'forms/bits.cpp',
  'forms/collective.cpp',
  'forms/comparison.cpp',
  'forms/control.cpp',
  'forms/conversion.cpp',
  'forms/integer.cpp',
  'forms/lanes.cpp',
  'forms/memory.cpp',
  'forms/number.cpp',
  'forms/real.cpp',
  'forms/system.cpp',
  'global.cpp',
  'kernel.cpp',
  'run.cpp',
  'shared.cpp',
  'specials.cpp',
  'warp.cpp',
)
