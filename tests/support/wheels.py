"""A wheel that tests install without a package index."""

import zipfile


def write_greet_wheel(directory):
    """Write a wheel to `directory` whose module `greet` prints hello on import."""
    with zipfile.ZipFile(directory / "greet-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greet.py", "print('hello')")
        dist_info = "greet-1.0.dist-info"
        wheel.writestr(
            f"{dist_info}/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n"
        )
        wheel.writestr(f"{dist_info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{dist_info}/RECORD", "")
