"""OpenTelemetry. Its libraries are imported only once the `OTEL_*` settings name an exporter."""

from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any, Literal

from perdure.core.extras import format_install_hint
from perdure.errors import Invalid

type TelemetrySignal = Literal["traces", "metrics"]
SIGNALS: tuple[TelemetrySignal, ...] = ("traces", "metrics")
_EXPORTERS_BY_PROTOCOL = frozendict({"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"})


def get_exporter_names(environment: Mapping[str, str], signal: TelemetrySignal) -> list[str]:
    """Return the entry point names of the exporters. OTLP is the default if it has an endpoint."""

    def get_otlp_setting(name: str) -> str:
        signal_value = environment.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}")
        return (signal_value or environment.get(f"OTEL_EXPORTER_OTLP_{name}", "")).strip()

    if environment.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    configured_names = environment.get(f"OTEL_{signal.upper()}_EXPORTER") or (
        get_otlp_setting("ENDPOINT") and "otlp"
    )
    names = [name for name in configured_names.lower().replace(",", " ").split() if name != "none"]
    protocol = get_otlp_setting("PROTOCOL") or "http/protobuf"
    return [
        _EXPORTERS_BY_PROTOCOL.get(protocol, protocol) if name == "otlp" else name for name in names
    ]


def load_exporter_classes(environment: Mapping[str, str], signal: TelemetrySignal) -> list[Any]:
    """Import the configured exporters. Raises `Invalid` if one is not installed."""
    classes = []
    for name in get_exporter_names(environment, signal):
        installed = entry_points(group=f"opentelemetry_{signal}_exporter")
        if name not in installed.names:
            raise Invalid(
                f"the OpenTelemetry exporter '{name}' is not installed; set "
                "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, or for grpc "
                + format_install_hint("grpc")
            )
        classes.append(installed[name].load())
    return classes
