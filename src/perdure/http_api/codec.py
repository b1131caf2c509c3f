"""The codec server through which Temporal UI displays stored and encrypted payloads."""

from collections.abc import Awaitable, Callable
from typing import Literal

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.telemetry import TelemetryConfig

from perdure.errors import Invalid
from perdure.http_api.auth import build_error_response, get_origin, is_allowed_host
from perdure.http_api.dependencies import MAX_REQUEST_BYTES, AppState

NO_TELEMETRY: TelemetryConfig = {
    "auto_configure": False,
    "tracing": False,
    "metrics": False,
    "logs": False,
}


def _get_allowed_origins(app_state: AppState) -> set[str]:
    ui_origin = get_origin(app_state.temporal_ui_url) if app_state.temporal_ui_url else None
    return {ui_origin, ui_origin.replace("//127.0.0.1", "//localhost")} if ui_origin else set()


def create_codec_app(app_state: AppState) -> FastAPI:
    """Return the codec application. CORS lets only Temporal UI's origin read its responses."""
    app = FastAPI(openapi_url=None, telemetry=NO_TELEMETRY, max_body_size=MAX_REQUEST_BYTES)

    @app.post("/{action}")
    async def convert_payloads(
        request: Request, action: Literal["decode", "download", "encode"]
    ) -> Response:
        client = app_state.client
        convert_body = client.encode_payloads if action == "encode" else client.decode_payloads
        try:
            converted_body = await convert_body(await request.body())
        except Invalid as error:
            return build_error_response(400, str(error))
        return Response(converted_body, media_type="application/json")

    app.add_middleware(
        CORSMiddleware,
        allow_origins=list(_get_allowed_origins(app_state)),
        allow_methods=["POST"],
        allow_headers=["x-namespace", "authorization", "authorization-extras"],
    )
    return app


def create_embedded_codec_app(app_state: AppState) -> FastAPI:
    """Return the codec application for the embedded Temporal UI, which cannot send a token.

    Serve it on an `OwnerOnlySocket`: the origin check stops other sites, but not other users.
    """
    app, origins = create_codec_app(app_state), _get_allowed_origins(app_state)

    @app.middleware("http")
    async def require_ui_origin(
        request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        headers = request.headers
        if headers.get("origin") in origins and is_allowed_host(headers.get("host", ""), ()):
            return await call_next(request)
        return build_error_response(403, "only this home's Temporal UI may call the codec endpoint")

    return app
