module = {'sources': ['error']}
