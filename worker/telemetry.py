"""Configures OpenTelemetry for one worker, independently of the global providers."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass

lazy from opentelemetry.sdk.metrics import MeterProvider
lazy from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
lazy from opentelemetry.sdk.resources import OTELResourceDetector, Resource
lazy from opentelemetry.sdk.trace.export import BatchSpanProcessor

from perdure.activities.runtime.context import ActivityObserver, run_without_observer
from perdure.activities.telemetry import SIGNALS, get_exporter_names, load_exporter_classes
from perdure.errors import Invalid
lazy from perdure.activities.telemetry.instrumentation import (
    CAPTURE_CONTENT_VARIABLE,
    TelemetryObserver,
)
lazy from perdure.activities.telemetry.tracing import RunTracer

_CAPTURE_CONTENT_VALUES = ("true", "span_only", "span_and_event")
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TelemetryExporters:
    """A worker's telemetry hooks. The defaults export nothing."""

    observer: ActivityObserver = run_without_observer
    flush_callbacks: tuple[Callable[[], object], ...] = ()
    """Each callback blocks until its buffered spans or metrics are exported."""


def configure_telemetry(environment: Mapping[str, str]) -> TelemetryExporters:
    """Build the exporters that `OTEL_*` selects. Invalid settings are logged and disable them."""
    if any(get_exporter_names(environment, signal) for signal in SIGNALS):
        try:
            return _build_exporters(environment)
        except (Invalid, ValueError) as error:
            _logger.warning("Telemetry is off: %s", error)
    return TelemetryExporters()


def _build_exporters(environment: Mapping[str, str]) -> TelemetryExporters:
    span_exporter_classes, metric_exporter_classes = (
        load_exporter_classes(environment, signal) for signal in SIGNALS
    )
    # The OpenTelemetry libraries read `os.environ`, not `.env`.
    os.environ.update(
        {name: value for name, value in environment.items() if name.startswith("OTEL_")}
    )
    # Step spans are emitted per journal page, so thousands can arrive at once.
    max_queue_size = int(environment.get("OTEL_BSP_MAX_QUEUE_SIZE") or 65_536)
    resource = Resource.create({"service.name": "perdure"}).merge(OTELResourceDetector().detect())
    tracer = RunTracer(resource)
    for exporter_class in span_exporter_classes:
        tracer.provider.add_span_processor(BatchSpanProcessor(exporter_class(), max_queue_size))
    readers = [
        exporter if isinstance(exporter, MetricReader) else PeriodicExportingMetricReader(exporter)
        for exporter in (exporter_class() for exporter_class in metric_exporter_classes)
    ]
    meter_provider = MeterProvider(readers, resource)
    capture_content = (
        environment.get(CAPTURE_CONTENT_VARIABLE, "").lower() in _CAPTURE_CONTENT_VALUES
    )
    observer = TelemetryObserver(tracer, meter_provider.get_meter("perdure"), capture_content)
    return TelemetryExporters(observer, (tracer.provider.force_flush, meter_provider.force_flush))
