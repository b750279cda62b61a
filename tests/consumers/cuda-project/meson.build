project('cuda-project', 'cuda')

add_project_arguments('-lineinfo', language: 'cuda')
add_project_link_arguments('-cudart=shared', language: 'cuda')

program = executable('program', 'main.cu', 'runtime.cu')
test('runtime', program, args: 'runtime')
