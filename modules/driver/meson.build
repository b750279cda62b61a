module = {'sources': ['driver']}
