module = {'sources': ['workspace']}
