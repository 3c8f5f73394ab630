"""Ray's workers as forks of the driver, which has imported torch and verl already.

A run has eight or more workers, and each would spend seconds and hundreds of megabytes on the same imports. Ray starts
`client.py` in Python's place, through its `py_executable` option, and the client has `server.py` fork the real worker.
"""
