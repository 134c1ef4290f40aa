"""TensorBoard reads the events, Pillow the plots, and Chromium the report."""

import json
import math
import shutil
import struct

import pytest
from PIL import Image
from playwright.sync_api import sync_playwright
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

TAGS = {
    "loss": "train/loss",
    "grad_norm": "train/grad_norm",
    "lr": "train/learning_rate",
    "eval_loss": "eval/loss",
    "test_loss": "test/loss",
    "tensor_bytes": "memory/tensor_bytes",
    "resident_bytes": "memory/resident_bytes",
}
MARKUP = "<img src=x onerror=alert(1)>&amp;\"'<style><!--"
DIVERGING = {"optimizer.lr": 1e30, "train.steps": 50}


def train(run, *arguments, **options):
    held_out = [f"data.eval={run.data}", f"data.test={run.data}", "eval.every=2"]
    run.train("train.steps=8", "checkpoint.every=3", *held_out, *arguments, **options)


def recorded_lines(run):
    texts = [(run.output / name).read_text() for name in ("metrics.jsonl", "memory.jsonl")]
    return [json.loads(line) for text in texts for line in text.splitlines()]


def as_float32(value):
    return struct.unpack("f", struct.pack("f", value))[0]


def read_events(run):
    return event_accumulator.EventAccumulator(str(run.output / "tensorboard"), purge_orphaned_data=False).Reload()


def assert_events_match(reader, run):
    lines = recorded_lines(run)
    assert set(reader.Tags()["scalars"]) == {*TAGS.values(), "train/tokens_per_second"}
    for key, tag in TAGS.items():
        wanted = [(line["step"], as_float32(line[key])) for line in lines if key in line]
        assert [(event.step, event.value) for event in reader.Scalars(tag)] == wanted, tag
    updates = [line for line in lines if "loss" in line]
    assert [line["step"] for line in updates] == list(range(1, 9))
    for event, line in zip(reader.Scalars("train/tokens_per_second"), updates, strict=True):
        # The line gives whole microseconds.
        assert line["tokens"] / event.value == pytest.approx(line["seconds"], abs=1e-6)


def test_tensorboard_shows_each_step_once_after_a_resume(new_run):
    run = new_run(settings={"output.tensorboard": True})
    train(run, "train.stop_after=5")
    watching = event_accumulator.EventAccumulator(str(run.output / "tensorboard")).Reload()
    server_watching = plugin_event_accumulator.EventAccumulator(str(run.output / "tensorboard")).Reload()
    assert [event.step for event in watching.Scalars("train/loss")] == [1, 2, 3, 4, 5]
    # As if it had crashed after update 5, so that 4 and 5 are made again.
    shutil.rmtree(run.output / "checkpoints/step-000005")
    train(run, "-n", 2)
    assert_events_match(read_events(run), run)
    assert_events_match(watching.Reload(), run)
    assert [event.step for event in server_watching.Reload().Tensors("train/loss")] == list(range(1, 9))


def test_switching_events_on_at_a_resume_gives_the_earlier_steps(new_run):
    run = new_run()
    train(run, "train.stop_after=5")
    assert not (run.output / "tensorboard").exists()
    train(run, "output.tensorboard=true")
    reader = read_events(run)
    assert_events_match(reader, run)
    times = [event.wall_time for event in reader.Scalars("train/loss")]
    assert times == sorted(times)


def test_tensorboard_shows_what_is_not_finite(new_run, tiny_model):
    run = new_run(tiny_model("gpt2"), settings=DIVERGING | {"output.tensorboard": True})
    run.train(status=4)
    assert [math.isfinite(event.value) for event in read_events(run).Scalars("train/grad_norm")] == [
        norm is not None for norm in run.column("grad_norm")
    ]


def test_the_plots_are_png_files_with_a_curve(new_run):
    run = new_run(settings={"output.plot": True})
    train(run)
    for name in ("training_loss.png", "training_eval_loss.png"):
        with Image.open(run.output / name) as picture:
            picture.verify()
        with Image.open(run.output / name) as picture:
            below_the_legend = picture.crop((0, 70, *picture.size))
        assert {colour: count for count, colour in below_the_legend.getcolors(1 << 16)}[(31, 119, 180)] > 500


@pytest.fixture(scope="module")
def report(keel, new_run, tiny_model, tmp_path_factory):
    """Compares a healthy run, with markup in its folder's name, and one that diverged."""
    healthy = new_run()
    healthy.output = healthy.folder / MARKUP
    train(healthy, f"output.dir={json.dumps(str(healthy.output))}")
    diverged = new_run(tiny_model("gpt2"), settings=DIVERGING)
    diverged.train(status=4)
    path = tmp_path_factory.mktemp("report") / "runs.html"
    keel("report", healthy.output, diverged.output, "-o", path)
    return path


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "install Chromium, for example with `apt install chromium`"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, report):
    """The report, which must raise no complaint and ask for nothing but itself."""
    # With the page's own policy off, anything that only it holds back would show.
    with browser.new_context(offline=True, bypass_csp=True) as context:
        page = context.new_page()
        complaints, requests = [], []
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: complaints.append(event))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        yield page
        assert complaints == []
        assert requests == [report.as_uri()]


def test_every_chart_is_drawn_inside_its_frame(page):
    titles = " ".join(page.locator("figure h3").all_inner_texts())
    for word in ("Training loss", "Evaluation and test", "Gradient norm", "Learning rate", "Throughput", "Memory"):
        assert word in titles
    for figure in page.locator("figure").all():
        assert figure.locator(".run0 .dot").first.is_visible()
        frame = figure.locator("svg").bounding_box()
        for drawn in figure.locator("svg").evaluate("svg => [...svg.children].map(e => e.getBoundingClientRect())"):
            if drawn["width"] > 0:
                assert frame["x"] <= drawn["left"] <= drawn["right"] <= frame["x"] + frame["width"]
    assert page.locator("figure", has_text="Gradient norm").locator(".run1 .mark").count() == 10


def test_markup_in_names_and_settings_stays_text(page):
    assert page.locator(".summary bdi").all_inner_texts() == [MARKUP, "out"]
    assert page.locator(".differing tr", has_text="output.dir").locator("td").first.inner_text().endswith(MARKUP)
    assert page.locator("img, script, body style").count() == 0


def test_only_settings_that_differ_are_compared(page):
    keys = page.locator(".differing tbody th").all_inner_texts()
    assert {"optimizer.lr", "train.steps", "model.path"} <= set(keys)
    assert "train.global_batch" not in keys


def test_a_run_can_be_hidden(page):
    dots = [page.locator(f"figure .run{run} .dot").first for run in (0, 1)]
    assert [dot.is_visible() for dot in dots] == [True, True]
    page.locator("#show1").uncheck()
    assert [dot.is_visible() for dot in dots] == [True, False]


def test_the_page_follows_the_colour_scheme_and_fits_a_phone(page):
    page.set_viewport_size({"width": 380, "height": 700})
    brightness = {}
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        brightness[scheme] = page.evaluate(r"Number(getComputedStyle(document.body).backgroundColor.match(/\d+/))")
    assert brightness["dark"] < 60 < 200 < brightness["light"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
