module = {'sources': ['trace']}
