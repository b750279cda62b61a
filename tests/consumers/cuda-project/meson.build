project('cuda-project', 'cuda')

program = executable('program', 'main.cu', 'runtime.cu')
test('runtime', program, args: 'runtime')
