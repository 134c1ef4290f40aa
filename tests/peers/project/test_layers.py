"""The check that keeps the folders in order finds what it should."""

import subprocess
import sys

import pytest

from conftest import ROOT


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("optim/rule.cpp", '#include "base/text.h"\n#include <ATen/core/Tensor.h>', None),
        ("optim/lomo/lomo.cpp", "// LOMO", None),
        ("base/io/file.h", '#pragma once\n#include "optim/rule.h"', "file.h:2: base includes optim"),
        ("base/file.h", "#  include <optim/rule.h>", "base includes optim"),
        ("base/file.h", '#include "../optim/rule.h"', "base includes .."),
        ("optim/rule.cpp", "bool is_lomo;", "`lomo` is named outside"),
        ("extra/file.h", "", "extra is not among KEEL_FOLDERS"),
        ("optim/rule.h", "namespace keel {\nstruct Mark : Base {};", "2: `keel::Mark` is defined in src/base/mark.h"),
        ("optim/rule.cpp", "namespace keel {\nnamespace {\n}  // namespace\nenum class Mark {};", "`keel::Mark` is"),
        ("optim/rule.cpp", "namespace keel {\nclass Mark;\nnamespace {\nstruct Mark {};", None),
        ("optim/rule.h", "namespace keel::rules {\nstruct Mark {};", None),
    ],
)
def test_faults_are_named(tmp_path, name, text, fault):
    (tmp_path / "CMakeLists.txt").write_text("set(KEEL_FOLDERS base\n  optim)")
    for path, contents in {"base/mark.h": "namespace keel {\nclass Mark final {};", name: text}.items():
        (tmp_path / "src" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "src" / path).write_text(contents)
    check = subprocess.run([sys.executable, ROOT / "scripts/check_layers.py", tmp_path], capture_output=True, text=True)
    assert (
        (check.returncode, check.stderr) == (0, "")
        if fault is None
        else check.returncode == 1 and fault in check.stderr
    )
