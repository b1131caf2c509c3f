"""Isolation for model-written code.

`runner.run_sandboxed` is the entry point. It describes the permitted access as a `SandboxPolicy`,
a backend translates the policy to a `SandboxLaunchConfig`, and the `supervisor` script runs the
command and enforces its limits.
"""
