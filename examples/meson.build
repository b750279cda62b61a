subdir('heat')
