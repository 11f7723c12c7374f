"""The lab over HTTP, for the browser of the user who started it and no other site."""

import json
import socket
from importlib import resources
from typing import Any

from sumprod.errors import QueryError, SumprodError
from sumprod.lab.session import Lab
from sumprod.model import options
from sumprod.runtime import progress
from sumprod.runtime.packages import require

ADDRESS = "127.0.0.1"
MOST_REQUEST_BYTES = 128 * 1024
POLICY = "default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:"
_SERVED_POLICY = f"{POLICY}; script-src 'self'; style-src 'self'; connect-src 'self'; frame-ancestors 'none'"
_HEADERS = {
    "Content-Security-Policy": _SERVED_POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_IDLE_SECONDS, _MOST_DIGITS = 30, 18


def page_files() -> dict[str, str]:
    """The page's source, by name. It is read once, so no request ever names a path."""
    folder = resources.files("sumprod.lab") / "page"
    return {file.name: file.read_text("utf-8") for file in folder.iterdir() if file.name.rpartition(".")[2] in _TYPES}


def _whole_number(digits: str) -> int:
    if len(digits) > _MOST_DIGITS:
        raise ValueError(f"a number has more than {_MOST_DIGITS} digits")
    return int(digits)


def application(lab: Lab) -> Any:
    """The Flask application."""
    flask, files = require("flask"), page_files()
    app, request = flask.Flask(__name__, static_folder=None), flask.request
    app.config["MAX_CONTENT_LENGTH"] = MOST_REQUEST_BYTES

    def reply(content: object, status: int = 200) -> Any:
        return flask.Response(json.dumps(content, allow_nan=False), status, mimetype="application/json")

    def refuse_strangers() -> Any:
        """Another site can point its own name at this address, or post here from its page."""
        host = request.headers.get("Host", "").lower()
        # The port is not compared, since a tunnel may change it.
        if host.partition(":")[0] not in (ADDRESS, "localhost"):
            return reply({"error": f"The lab answers only at {ADDRESS} and localhost."}, 403)
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            return reply({"error": "The lab answers only its own page."}, 403)
        return None

    def protect(response: Any) -> Any:
        response.headers.update(_HEADERS)
        return response

    def page(name: str = "index.html") -> Any:
        if name not in files:
            flask.abort(404)
        return flask.Response(files[name], mimetype=_TYPES[name.rpartition(".")[2]])

    def run() -> Any:
        if not request.is_json:
            flask.abort(415)
        try:
            asked = json.loads(request.get_data(), parse_int=_whole_number)
        except (ValueError, RecursionError) as error:
            raise QueryError(f"The request is not JSON that the lab can read: {error}.") from None
        with progress.watch(lab.note):
            return reply(lab.run(asked))

    app.before_request(refuse_strangers)
    app.after_request(protect)
    app.add_url_rule("/", "page", page)
    app.add_url_rule("/<name>", "page", page)
    app.add_url_rule("/api/scenes", "scenes", lambda: reply(lab.described()))
    app.add_url_rule("/api/activity", "activity", lambda: reply(lab.activity))
    app.add_url_rule("/api/run", "run", run, methods=["POST"])
    app.register_error_handler(SumprodError, lambda error: reply({"error": str(error)}, 422))
    app.register_error_handler(
        require("werkzeug.exceptions").HTTPException, lambda error: reply({"error": error.description}, error.code)
    )
    return app


def listen(lab: Lab, port: int = 0) -> Any:
    """A server that is bound to 127.0.0.1, at a free port by default. It has `port`, `serve_forever` and `shutdown`."""
    options.number("port", port, 0, 65535, "from 0 to 65,535")
    app, serving = application(lab), require("werkzeug.serving")
    quiet = type("Quiet", (serving.WSGIRequestHandler,), {"log": lambda *_: None, "timeout": _IDLE_SECONDS})
    try:
        # Werkzeug would exit the process if it could not bind.
        with socket.create_server((ADDRESS, port)) as bound:
            return serving.make_server(ADDRESS, port, app, threaded=True, request_handler=quiet, fd=bound.fileno())
    except OSError as error:
        raise QueryError(f"Cannot listen on port {port}: {error}. Choose another, or leave it out.") from None
