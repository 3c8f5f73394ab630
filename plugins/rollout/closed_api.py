"""verl starts vLLM's HTTP API, with no key, beside each sampler. Our requests go through Ray, so we close it."""

from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

MIDDLEWARE = f"{__name__}.OnlyMetrics"
_OPEN = ("/metrics", "/health")


class OnlyMetrics:
    """ASGI middleware that refuses all but what Prometheus reads."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or (scope["type"] == "http" and scope["path"].rstrip("/") in _OPEN):
            await self._app(scope, receive, send)
        else:
            refusal = PlainTextResponse("This sampler serves its training run only.", status_code=403)
            await refusal(scope, receive, send)
