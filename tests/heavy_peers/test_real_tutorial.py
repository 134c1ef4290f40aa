"""The tutorial with the real model, which must say what the page shows."""

import tutorial


def test_the_model_learns_the_answers_that_the_tutorial_shows(program, tmp_path):
    steps = tutorial.follow(program, tmp_path)
    assert set(steps["check"].shown) <= set(steps["check"].printed.splitlines())
    for command in ("generate", "chat"):
        assert steps[command].printed.splitlines() == steps[command].shown
    assert steps["chat"].shown[0] not in steps["generate"].printed
