"""A run as one HTML file: the page's own source, with the run in place of the server."""

import base64
import hashlib
import json
import re
from typing import Any

from sumprod.lab.server import POLICY, page_files
from sumprod.lab.session import Lab

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w-]+\.js)";\n', re.MULTILINE)


def recorded(lab: Lab, rounds: int) -> str:
    """The page for the lab's first scene, with up to this many rounds. It makes no request of any kind."""
    files, run = page_files(), lab.run({"scene": lab.first, "rounds": rounds})
    run["ending"] = run["ending"] or "limit"
    script, style = "".join(_modules("main.js", files, {}).values()), files["lab.css"]
    policy = f"{POLICY}; script-src {_digest(script)}; style-src {_digest(style)}"
    # With no "<" in it, no name can end the element or open a comment.
    data = json.dumps(lab.described([lab.first]) | {"run": run}, allow_nan=False).replace("<", "\\u003c")
    parts = {
        '<link rel="stylesheet" href="lab.css">': (
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n<style>{style}</style>'
        ),
        '<script type="module" src="main.js"></script>': (
            f'<script type="application/json" id="recording">{data}</script>\n<script type="module">{script}</script>'
        ),
    }
    return re.sub("|".join(map(re.escape, parts)), lambda found: parts[found[0]], files["index.html"])


def _modules(name: str, files: dict[str, str], done: dict[str, str]) -> dict[str, Any]:
    """Each module after those that it imports. They then share one scope, so their top-level names must differ."""
    if name not in done:
        for other in _IMPORT.findall(files[name]):
            _modules(other, files, done)
        done[name] = _IMPORT.sub("", files[name])
    return done


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
