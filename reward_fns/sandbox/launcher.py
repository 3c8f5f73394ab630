"""The first code in a program's process: it sets the limits, reports that it has, and becomes the program.

It is passed to a bare interpreter as text, so it may import the standard library only.
"""

import os
import resource
import signal
import site
import sys


def limit(kind: int, value: int) -> None:
    ceiling = resource.getrlimit(kind)[1]
    value = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
    resource.setrlimit(kind, (value, value))


def launch(path: str, ready: str, seconds: str, memory: str, output: str) -> None:
    with open(path, "rb") as file:
        source = file.read()
    limit(resource.RLIMIT_AS, int(memory))
    limit(resource.RLIMIT_FSIZE, int(output))
    limit(resource.RLIMIT_NOFILE, 64)
    limit(resource.RLIMIT_CORE, 0)
    # Contest programs recurse deeply, and they call exit(), which an interpreter started with -S lacks.
    limit(resource.RLIMIT_STACK, int(memory))
    site.setquit()
    program = type(sys)("__main__")
    program.__file__ = path
    sys.modules["__main__"] = program
    sys.argv = [path]
    os.write(int(ready), b"1")
    os.close(int(ready))
    signal.setitimer(signal.ITIMER_PROF, float(seconds))
    exec(compile(source, path, "exec"), vars(program))


if __name__ == "__main__":
    launch(*sys.argv[1:])
