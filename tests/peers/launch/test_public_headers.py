"""The build's check that the installed headers are those on its list."""

import subprocess

import pytest

from conftest import ROOT


@pytest.mark.parametrize(
    ("included", "listed", "complaint"),
    [
        ("<ATen/core/Tensor.h>", "nn/open.h", None),
        ('"nn/hidden.h"', "nn/open.h", "includes nn/hidden.h, which is not"),
        ("<nlohmann/json_fwd.hpp>", "nn/open.h", "includes nlohmann/json_fwd.hpp, which is not"),
        ("<vector>", "nn/open.h nn/hidden.h", "No installed header includes nn/hidden.h"),
    ],
)
def test_the_list_is_exact(tmp_path, included, listed, complaint):
    files = {
        "include/keel/plugin.h": '#include "nn/open.h"\n',
        "src/nn/open.h": f"#include <string_view>\n#include {included}\n",
        "src/nn/hidden.h": "",
        "check.cmake": f'cmake_policy(VERSION 3.25)\ninclude("{ROOT}/cmake/CheckPublicHeaders.cmake")\n'
        f'keel_check_public_headers("{tmp_path}" {listed})\n',
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    done = subprocess.run(["cmake", "-P", tmp_path / "check.cmake"], capture_output=True, text=True, timeout=60)
    assert (done.returncode == 0) == (complaint is None)
    assert (complaint or "") in " ".join(done.stderr.split())
