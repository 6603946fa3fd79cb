"""Serves moto's S3 on the loopback port given as the argument."""

import logging
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import run_simple

moto = DomainDispatcherApplication(create_backend_app)
one_at_a_time = threading.Lock()


def serve(request: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
    # moto checks a put's condition and then stores, with no lock: two racing puts could both win.
    if "HTTP_IF_NONE_MATCH" in request or "HTTP_IF_MATCH" in request:
        with one_at_a_time:
            return moto(request, start_response)
    return moto(request, start_response)


logging.getLogger("werkzeug").setLevel(logging.WARNING)
run_simple("127.0.0.1", int(sys.argv[1]), serve, threaded=True)
