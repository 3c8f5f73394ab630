"""The versions that the test lanes run with."""

from importlib import metadata

TESTED = {
    "verl": ("0.9.1",),
    "torch": ("2.11.0", "2.13.0"),
    "transformers": ("5.9.0",),
    "peft": ("0.22.0",),
    "ray": ("2.61.0",),
    "TransferQueue": ("0.1.11",),
    "vllm": ("0.24.0",),
}


def installed(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def untested(package: str) -> str | None:
    """A sentence, if the package is installed in a version that no lane tests. A build's label does not count."""
    version = installed(package)
    if version is None or version.partition("+")[0] in TESTED[package]:
        return None
    return f"{package} {version} is untested; the tests run with {' and '.join(TESTED[package])}"
