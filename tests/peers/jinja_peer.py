"""Renders templates with keel's engine and with transformers' environment."""

import json
import os
import subprocess
from datetime import datetime
from pathlib import Path
from unittest import mock

from transformers.utils import chat_template_utils

PROGRAM = Path(os.environ.get("KEEL_RENDER", Path(__file__).resolve().parents[2] / "build/tests/render_templates"))
CLOCK = mock.Mock(now=lambda: datetime(2024, 7, 26))


def keel_outcomes(templates, cases):
    """For each template and each set of variables, the text and its generation blocks, or the error."""
    lines = "".join(json.dumps({"template": template, "variables": cases}) + "\n" for template in templates)
    done = subprocess.run([PROGRAM], input=lines.encode(), capture_output=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def transformers_outcome(template, variables):
    pieces, ranges = [], []
    try:
        compiled = chat_template_utils._compile_jinja_template(template)
        with (
            mock.patch.object(chat_template_utils, "datetime", CLOCK),
            compiled.environment.activate_tracker(pieces, ranges),
        ):
            for piece in compiled.generate(**variables):
                pieces.append(piece)  # The tracker reads the list as it grows.
    except Exception as error:
        return {"error": repr(error)}
    text = "".join(pieces)
    return {"text": text, "generations": [text[begin:end] for begin, end in ranges]}


def compare(templates, cases):
    """The differences, and how many renderings both gave. Errors agree whatever their words."""
    differences, rendered = [], 0
    for template, outcomes in zip(templates, keel_outcomes(templates, cases), strict=True):
        for number, (variables, ours) in enumerate(zip(cases, outcomes, strict=True)):
            theirs = transformers_outcome(template, variables)
            rendered += "text" in ours and ours == theirs
            if ours != theirs and not ("error" in ours and "error" in theirs):
                differences.append((template, number, ours, theirs))
    return differences, rendered
