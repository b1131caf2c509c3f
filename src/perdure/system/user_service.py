"""Registers a command that runs after each reboot: a systemd user unit or a launchd agent."""

import os
import plistlib
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from perdure.errors import Invalid, UnavailableError

_COMMAND_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class ServiceDefinition:
    """A command that starts background processes and exits."""

    name: str
    directory: Path
    start_command: Sequence[str]
    stop_command: Sequence[str]
    environment: Mapping[str, str]


class SystemdUnit:
    """A systemd user unit."""

    def __init__(self, definition: ServiceDefinition) -> None:
        self._definition = definition
        config_directory = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        self.path = config_directory / "systemd" / "user" / f"{definition.name}.service"

    def render_file(self) -> bytes:
        definition = self._definition
        assignments = [f"{name}={value}" for name, value in definition.environment.items()]
        lines = [
            "[Unit]",
            "Description=Perdure timers and schedules",
            "",
            "[Service]",
            "Type=oneshot",
            "RemainAfterExit=yes",
            # The slash protects a trailing space or backslash; this setting takes no quotes.
            f"WorkingDirectory={_escape_specifiers(str(definition.directory))}/",
            f"Environment={_quote_words(assignments)}",
            # The colon disables the expansion of variables.
            f"ExecStart=:{_quote_words(definition.start_command)}",
            f"ExecStop=:{_quote_words(definition.stop_command)}",
            "",
            "[Install]",
            "WantedBy=default.target",
        ]
        return os.fsencode("\n".join(lines) + "\n")

    def enable(self) -> str | None:
        """Enable and start the unit. Return a warning if it will start only at login."""
        _run_command("systemctl", "--user", "daemon-reload")
        _run_command("systemctl", "--user", "enable", "--now", self.path.name)
        try:
            _run_command("loginctl", "enable-linger")
        except UnavailableError as error:
            return f"The service starts at login instead of at boot, because {error}"
        return None

    def disable(self) -> None:
        # Without `--now`, so that pending timers still fire until the next reboot.
        _run_command("systemctl", "--user", "disable", self.path.name)

    def check_enabled(self) -> None:
        _run_command("systemctl", "--user", "is-enabled", self.path.name)


class LaunchdAgent:
    """A launchd agent, which starts at login."""

    def __init__(self, definition: ServiceDefinition) -> None:
        self._definition = definition
        self._domain = f"gui/{os.getuid()}"
        self.path = Path.home() / "Library" / "LaunchAgents" / f"{definition.name}.plist"

    def render_file(self) -> bytes:
        return plistlib.dumps(
            {
                "Label": self._definition.name,
                "ProgramArguments": list(self._definition.start_command),
                "WorkingDirectory": str(self._definition.directory),
                "EnvironmentVariables": dict(self._definition.environment),
                "RunAtLoad": True,
                "AbandonProcessGroup": True,
            }
        )

    def enable(self) -> str | None:
        if is_service_enabled(self):  # `bootstrap` fails for an agent that is loaded.
            self.disable()
        _run_command("launchctl", "bootstrap", self._domain, str(self.path))
        return None

    def disable(self) -> None:
        _run_command("launchctl", "bootout", f"{self._domain}/{self._definition.name}")

    def check_enabled(self) -> None:
        _run_command("launchctl", "print", f"{self._domain}/{self._definition.name}")


type UserService = SystemdUnit | LaunchdAgent


def build_user_service(definition: ServiceDefinition) -> UserService:
    """Return the implementation for this operating system."""
    return (LaunchdAgent if sys.platform == "darwin" else SystemdUnit)(definition)


def install_service(service: UserService) -> str | None:
    """Write the service's file and enable it.

    Returns:
        A warning for the user, or None.

    Raises:
        Invalid: A path or variable contains a line break.
        UnavailableError: The service manager is missing or failed. A new file is deleted again.
    """
    content, was_installed = service.render_file(), service.path.exists()
    service.path.parent.mkdir(parents=True, exist_ok=True)
    service.path.write_bytes(content)
    try:
        return service.enable()
    except UnavailableError:
        if not was_installed:
            service.path.unlink()
        raise


def uninstall_service(service: UserService) -> None:
    """Disable the service and delete its file. This is idempotent."""
    if is_service_enabled(service):
        service.disable()
    service.path.unlink(missing_ok=True)


def is_service_enabled(service: UserService) -> bool:
    """Return whether the service's file exists and the service manager will start it."""
    if not service.path.exists():
        return False
    try:
        service.check_enabled()
    except UnavailableError:  # Both managers report a disabled service with their exit code.
        return False
    return True


def _escape_specifiers(text: str) -> str:
    if "\n" in text or "\r" in text:
        raise Invalid(f"a systemd unit cannot contain the line break in {text!r}")
    return text.replace("%", "%%")


def _quote_words(words: Sequence[str]) -> str:
    escaped = (_escape_specifiers(word).replace("\\", "\\\\").replace('"', '\\"') for word in words)
    return " ".join(f'"{word}"' for word in escaped)


def _run_command(*command: str) -> None:
    try:
        subprocess.run(
            command, check=True, capture_output=True, text=True, timeout=_COMMAND_TIMEOUT_SECONDS
        )
    except subprocess.CalledProcessError as error:
        cause = error.stderr.strip() or f"exit code {error.returncode}"
        raise UnavailableError(f"`{' '.join(command)}` failed: {cause}") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError(f"`{' '.join(command)}` failed: {error}") from None
