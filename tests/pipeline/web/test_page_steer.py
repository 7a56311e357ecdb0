"""The Steer view in Chromium, with tiny models: by mouse and keyboard on a desktop, and by touch."""

import re
import shlex
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from capsteer.pipeline.web import models

MARKUP = '<img src=x onerror="alert(1)">'
SIZE = (200, 100)  # of an upload


@pytest.fixture
def pointer(cli, project, owl, serve):
    cli("train-pointer", *project.options)
    return serve("train-pointer")


def drop_photo(tab, name, content):
    """Drop a photo, and wait until it is the one that the controls steer."""
    tab.send_files("drop", {name: content})
    expect(tab.locator("#photo-name")).to_contain_text(name)


def expect_boxes(tab, *boxes):
    """Wait until the caption on show is the one for these regions."""
    asked = re.escape("".join(f" --box {each}" for each in boxes))
    expect(tab.locator("#command")).to_have_text(re.compile(rf"--model \S+( --[\w-]+ \d+)*{asked} --strict$"))
    expect(tab.locator("#result")).to_have_attribute("data-waiting", "false")


def test_steering_by_size_tense_and_words(cli, project, serve, visit):
    cli("train-xe", *project.options)
    api = serve("train-xe")
    tab = visit(api)
    caption, notes = tab.locator("#caption"), tab.locator("#notes")
    tab.send_files("drop", {f"{MARKUP}.png": api.png()})
    expect(tab.locator("#photo-name")).to_have_text(f"{MARKUP}.png · 200 × 100")
    expect(tab.button("Add a box")).to_be_disabled()
    expect(tab.locator("#region-help")).to_contain_text("not trained to point")
    expect(tab.field("Length")).to_have_count(0)
    expect(tab.field("Tense")).to_contain_text("ing: a dog running")

    tab.field("Words").fill("six")
    expect(notes).to_contain_text("as in 10, 8-12 or 12+")
    tab.field("Words").fill("6")
    expect(caption).to_have_text(re.compile(r"^(\w+ ){5}\w+$"))
    expect(notes).to_be_empty()
    tab.field("Most characters").fill("5")
    expect(notes).to_contain_text("6 words do not fit into 5 characters")
    expect(tab.button("Copy caption")).to_be_disabled()
    tab.field("Most characters").fill("30")
    tab.field("Show every length and tense").check()
    cells = tab.locator("#variations button")
    expect(cells).to_have_count(25)
    assert max(cells.evaluate_all("cells => cells.map(cell => cell.firstChild.length)")) <= 30
    assert "beam" not in tab.locator("#variations").inner_text()
    cells.nth(1).click()
    expect(tab.locator("#command")).to_contain_text("--words 1-8 --max-chars 30 --tense be")

    tab.field("Show every length and tense").uncheck()
    for label, text in {
        "Most char": "",
        "Include": "park",
        "Avoid": "cat, bird",
        "Begin": "Alt:",
        "Call": "park=Kew",
    }.items():
        tab.field(label).fill(text)
    tab.field("Tense").select_option("")
    tab.button("From the corpus").click()
    tab.get_by_role("img", name="4.png").click()
    expect(tab.locator("#command")).to_contain_text("4.png")
    expect(caption).to_have_text(re.compile(r"^Alt: (?!.*(cat|bird)).*Kew"))
    tab.get_by_text("The command").click()
    copied = []
    for name in ("Copy caption", "Copy command"):
        tab.button(name).click()
        copied.append(tab.evaluate("navigator.clipboard.readText()"))
    assert cli(*shlex.split(copied[1])[1:]).out.strip() == copied[0] == caption.inner_text()

    tab.send_files("paste", {"notes.png": b"no photo"})
    expect(tab.locator("#steer-problem")).to_contain_text("notes.png cannot be read as a photo")
    expect(caption).to_have_text(copied[0])
    tab.field("Words").fill("5")
    expect(tab.locator("#steer-problem")).to_be_hidden()


def test_steering_by_regions(pointer, visit, monkeypatch):
    tab = visit(pointer)
    drop_photo(tab, "a.png", pointer.png())
    expect(tab.locator("#regions")).to_contain_text("The model's choice")
    expect(tab.field("Tense")).to_be_disabled()

    tab.keyboard.down("Shift")  # since the model's own box covers the photo
    tab.drag("#stage", SIZE, (80, 60), (40, 20))
    tab.keyboard.up("Shift")
    expect_boxes(tab, "40,20,80,60")
    called = tab.locator("#caption mark").inner_text()
    expect(tab.field("Name of region 1")).to_have_attribute("placeholder", called)
    tab.drag("#stage", SIZE, (60, 40), (70, 50))
    tab.drag("#stage", SIZE, (91, 71), (121, 130))
    expect_boxes(tab, "50,30,120,100")

    name, region_notes = tab.field("Name of a thing"), tab.locator("#region-notes")
    name.fill("a giraffe")
    tab.press("Enter")
    expect(region_notes).to_contain_text("does not find 'a giraffe'")
    name.fill("the bench")
    expect(region_notes).to_be_empty()
    with tab.holding("regions"):
        tab.press("Enter")
        tab.keyboard.type("a bench")
    expect(tab.locator("#regions li")).to_have_count(2)
    expect(name).to_have_value("a bench")
    tab.press("Enter")
    expect(region_notes).to_have_text("“a bench” is region 2 already.")

    tab.field("Name of region 2").fill("the lamp")  # which this model is not told, and never says
    expect(tab.locator("#regions li").last).to_contain_text("The caption does not name it.")
    expect(tab.locator("#caption mark")).to_have_count(1)
    expect(tab.field("Name of region 2")).to_be_focused()
    tab.field("Name of region 2").fill("")
    tab.locator(".box").nth(1).press("ArrowDown")
    tab.press("ArrowDown", "Shift+ArrowRight")
    tab.button("Undo").click()  # which takes back all three
    expect_boxes(tab, "50,30,120,100", "10,5,20,10")
    tab.button("Move region 2 earlier").press("Enter")
    expect_boxes(tab, "10,5,20,10", "50,30,120,100")

    mark, box = tab.locator("#caption mark").nth(1), tab.locator(".box").nth(1)
    colours = [each.evaluate("each => each.style.getPropertyValue('--colour')") for each in (mark, box)]
    assert colours == ["#56B4E9"] * 2
    for pointed, lit in ((mark, box), (box, mark)):
        tab.locator("h1").click()
        expect(tab.locator(".lit")).to_have_count(0)
        pointed.hover()
        expect(lit).to_have_class(re.compile("lit"))

    tab.field("Words").fill("1")
    expect(tab.locator("#notes")).to_contain_text("2 regions cannot be described in 1 words")
    tab.button("Join region 2 to the one before").click()
    expect_boxes(tab, "10,5,20,10+50,30,120,100")
    tab.field("Words").fill("")
    tab.button("Detect regions").click()
    tab.button("Add thing").click(position={"x": 600, "y": 40})
    tab.locator(".box").first.press("Delete")
    expect_boxes(tab, "50,30,120,100", "0,0,200,100")

    describe = models._describe
    monkeypatch.setattr(models, "_describe", lambda *each: replace(describe(*each), takes_words=True))
    tab.reload()
    tab.field("Name of region 2").fill("the bench")
    expect(tab.locator("#command")).to_contain_text("0,0,200,100=the bench")
    expect(tab.locator("#caption mark").last).to_have_text(re.compile("bench$"))


def test_photos_boxes_limits_and_edits_are_never_lost(pointer, serve, visit):
    tab = visit(pointer)
    caption = tab.locator("#caption")
    drop_photo(tab, "a.png", pointer.png())
    tab.button("Add a box").click()
    tab.field("Most characters").fill("70")

    def expect_all(text=None):
        expect_boxes(tab, "60,30,140,70")
        expect(tab.field("Most characters")).to_have_value("70")
        expect(tab.locator("#photo-name")).to_contain_text("a.png")
        assert text in (None, caption.inner_text())

    expect_all()
    tab.button("Clear").click()
    tab.button("Undo").click()
    expect(tab.locator("#steer-said")).to_have_text("Undone: cleared the regions.")
    expect_all()
    caption.fill("My own")
    expect(tab.locator("#counts")).to_have_text("2 words · 6 characters")
    with tab.failing("captions/add"):
        tab.press("Enter")
        expect(tab.locator("#steer-problem")).to_contain_text("Not saved")
        tab.reload()
        expect_all("My own")
    caption.press("Enter")
    expect(tab.locator("#own")).to_have_text("edited, and kept under Captions")
    expect(tab.locator("#suggestion")).to_be_visible()

    drop_photo(tab, "b.png", pointer.png(1))
    expect(tab.locator("#regions")).to_contain_text("The model's choice")
    tab.field("Most characters").fill("60")
    expect_boxes(tab)
    tab.button("Keep").click()
    expect(tab.locator("#own")).to_have_text("kept under Captions")
    kept = [(row["image"], row["state"]) for row in pointer.call("captions")["captions"]]
    assert kept == [("a.png", "edited"), ("b.png", "accepted")]
    drop_photo(tab, "a.png", pointer.png())
    expect_all("My own")
    tab.get_by_role("link", name="API").click()
    tab.go_back()
    expect_all("My own")

    pointer.stop()
    tab.field("Words").fill("4")
    expect(tab.locator("#notes")).to_contain_text("The server does not answer")
    serve("train-pointer", port=pointer.base_url.port)
    tab.button("Try again").click()
    expect_all("My own")
    tab.get_by_role("img", name="b.png").click()
    expect(tab.field("Most characters")).to_have_value("60")


def test_by_touch_a_swipe_scrolls_and_any_box_can_be_drawn_and_moved(pointer, visit):
    tab = visit(pointer, phone=True)
    drop_photo(tab, "a.png", pointer.png())
    tab.button("Add a box").tap()
    expect_boxes(tab, "60,30,140,70")
    tab.locator(".box").tap()  # which lets go of it
    for start in ((20, 80), (100, 60)):  # beside the box, and on it
        tab.locator("#stage").evaluate("stage => stage.scrollIntoView({block: 'end'})")
        scrolled = tab.evaluate("scrollY")
        tab.drag("#stage", SIZE, start, (start[0], 5), touch=True)
        tab.wait_for_function("before => scrollY > before", arg=scrolled)
        tab.wait_for_timeout(500)  # for the fling to end
    tab.button("Draw").tap()
    tab.drag("#stage", SIZE, (80, 40), (92, 50), touch=True)
    expect_boxes(tab, "60,30,140,70", "80,40,92,50")
    tab.drag("#stage", SIZE, (82, 42), (112, 52), touch=True)  # close to a corner
    expect_boxes(tab, "60,30,140,70", "110,50,122,60")
    tab.drag("#stage", SIZE, (127, 65), (147, 85), touch=True)
    tab.button("Move region 1 later").tap()
    expect_boxes(tab, "110,50,142,80", "60,30,140,70")
    assert tab.fits()
