"""The page in Chromium, with tiny models: by mouse and keyboard on a desktop, and by touch on a phone."""

import re
import shlex
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from capsteer.pipeline.web import steering

LONG = "a dog sitting on a bench in the park"
MARKUP = '<img src=x onerror="alert(1)">'
expect.set_options(timeout=60_000)


@pytest.fixture
def visit(chromium):
    """Opens a server's page. Afterwards none may have logged anything, or have asked another address."""
    problems = []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:

        def open_page(api, view="", phone=False):
            size = {"width": 375, "height": 720} if phone else {"width": 1280, "height": 1000}
            permissions = ["clipboard-read", "clipboard-write"]
            page = browser.new_page(viewport=size, has_touch=phone, is_mobile=phone, permissions=permissions)
            address = str(api.base_url)
            page.on("console", lambda message: problems.append(message.text))
            page.on("pageerror", lambda error: problems.append(error))
            page.on("dialog", lambda dialog: problems.append(dialog.message))
            page.on("request", lambda asked: asked.url.startswith(address) or problems.append(asked.url))
            page.goto(f"{address}/#{view}")
            expect(page.locator("nav [aria-current]")).to_be_visible()
            page.problems = problems
            return page

        yield open_page
    assert problems == []


def send_file(page, kind, name, content):
    """Drop or paste a file."""
    page.evaluate(
        """([kind, name, bytes]) => {
            const data = new DataTransfer();
            data.items.add(new File([new Uint8Array(bytes)], name));
            const init = { dataTransfer: data, clipboardData: data, bubbles: true };
            document.body.dispatchEvent(new (kind === "drop" ? DragEvent : ClipboardEvent)(kind, init));
        }""",
        [kind, name, list(content)],
    )


def drag(page, stage, size, start, end, touch=False):
    """Drag between two points, which are in the photo's pixels."""
    page.locator(stage).evaluate("stage => stage.scrollIntoView({block: 'end'})")
    frame = page.locator(stage).bounding_box()
    first, last = (
        {"x": frame["x"] + x / size[0] * frame["width"], "y": frame["y"] + y / size[1] * frame["height"]}
        for x, y in (start, end)
    )
    if touch:
        session = page.context.new_cdp_session(page)
        for kind, points in (("touchStart", [first]), ("touchMove", [last]), ("touchEnd", [])):
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    else:
        page.mouse.move(**first)
        page.mouse.down()
        page.mouse.move(**last, steps=3)
        page.mouse.up()


def expect_boxes(page, *boxes):
    """Wait until the caption on show is the one for these regions."""
    asked = re.escape("".join(f" --box {each}" for each in boxes))
    expect(page.locator("#command")).to_have_text(re.compile(rf"--model \S+( --words \d+)?{asked} --strict$"))
    expect(page.locator("#caption")).to_have_attribute("aria-busy", "false")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def test_steering_by_size_and_tense(cli, project, serve, visit):
    cli("train-xe", *project.options)
    api = serve("train-xe")
    page = visit(api)
    caption = page.locator("#caption")
    send_file(page, "drop", f"{MARKUP}.png", api.png())
    expect(page.locator("#photo-name")).to_have_text(f"{MARKUP}.png · 200 × 100")
    expect(button(page, "Add a box")).to_be_disabled()
    expect(page.locator("#region-help")).to_contain_text("not trained to point")

    page.get_by_label("Words", exact=True).fill("6")
    expect(caption).to_have_text(re.compile(r"^(\w+ ){5}\w+$"))
    page.get_by_label("Most characters").fill("5")
    expect(page.locator("#notes")).to_contain_text("6 words do not fit into 5 characters")
    expect(button(page, "Copy caption")).to_be_disabled()
    page.get_by_label("Most characters").fill("")
    page.get_by_label("Show every length and tense").check()
    expect(page.locator("#variations button")).to_have_count(25)
    page.locator("#variations button").nth(11).click()
    expect(page.locator("#command")).to_contain_text("--level length=10 --tense be")
    expect(caption).to_have_text(re.compile(r"^(\w+ ){9}\w+$"))

    button(page, "From the corpus").click()
    page.get_by_role("img", name="4.png").click()
    expect(page.locator("#command")).to_contain_text("4.png")
    copied = []
    for name in ("Copy caption", "Copy command"):
        button(page, name).click()
        copied.append(page.evaluate("navigator.clipboard.readText()"))
    assert cli(*shlex.split(copied[1])[1:]).out.strip() == copied[0] == caption.inner_text()

    send_file(page, "paste", "notes.png", b"no photo")
    expect(page.locator("#photo-problem")).to_contain_text("notes.png cannot be read as a photo")
    expect(caption).to_have_text(copied[0])
    assert "422" in page.problems.pop()  # the browser logs every refusal


def test_a_typed_name_reaches_a_model_that_takes_words(cli, project, owl, serve, visit, monkeypatch):
    describe = steering._describe
    monkeypatch.setattr(steering, "_describe", lambda *each: replace(describe(*each), takes_words=True))
    cli("train-pointer", *project.options)
    api = serve("train-pointer")
    page = visit(api)
    page.set_input_files("#file", {"name": "a.png", "mimeType": "image/png", "buffer": api.png()})
    expect(page.locator("#regions")).to_contain_text("the model's choice")
    page.get_by_label("Name of a thing").fill("the bench")
    page.keyboard.press("Enter")
    expect(page.locator("#command")).to_contain_text("=the bench")
    expect(page.locator("#caption mark")).to_contain_text("bench")


def test_steering_by_regions(cli, project, owl, serve, visit):
    cli("train-pointer", *project.options)
    api = serve("train-pointer")
    page, size = visit(api), (200, 100)
    page.set_input_files("#file", {"name": "a.png", "mimeType": "image/png", "buffer": api.png()})
    expect(page.locator("#regions")).to_contain_text("the model's choice")
    expect(page.locator("#signals [name=tense]")).to_be_disabled()
    expect(page.locator("#lacks")).to_contain_text("not trained on tense")

    page.keyboard.down("Shift")  # since the model's own box covers the photo
    drag(page, "#stage", size, (80, 60), (40, 20))
    page.keyboard.up("Shift")
    expect_boxes(page, "40,20,80,60")
    drag(page, "#stage", size, (60, 40), (70, 50))
    drag(page, "#stage", size, (90, 70), (120, 130))
    expect_boxes(page, "50,30,120,100")
    page.get_by_label("Name of a thing").fill("a giraffe")
    page.keyboard.press("Enter")
    expect(page.locator("#region-notes")).to_contain_text("does not find 'a giraffe'")
    page.get_by_label("Name of a thing").fill("the bench")
    page.keyboard.press("Enter")
    expect(page.locator("#regions li")).to_have_count(2)
    page.locator(".box").nth(1).press("ArrowDown")
    page.keyboard.press("Shift+ArrowRight")
    button(page, "Move region 2 earlier").press("Enter")
    expect_boxes(page, "10,7,24,12", "50,30,120,100")

    mark, box = page.locator("#caption mark").nth(1), page.locator(".box").nth(1)
    colours = [each.evaluate("each => each.style.getPropertyValue('--colour')") for each in (mark, box)]
    assert colours == ["#56B4E9"] * 2
    for pointed, lit in ((mark, box), (box, mark)):
        page.locator("h1").click()
        expect(page.locator(".lit")).to_have_count(0)
        pointed.hover()
        expect(lit).to_have_class(re.compile("lit"))

    page.get_by_label("Words", exact=True).fill("1")
    expect(page.locator("#notes")).to_contain_text("2 regions cannot be described in 1 words")
    expect(page.locator(".box")).to_have_count(2)
    button(page, "Join region 2 to the one before").click()
    expect_boxes(page, "10,7,24,12+50,30,120,100")
    page.get_by_label("Words", exact=True).fill("")
    button(page, "Detect regions").click()
    button(page, "Add thing").click(position={"x": 600, "y": 40})
    page.locator(".box").first.press("Delete")
    expect_boxes(page, "50,30,120,100", "0,0,200,100")


def test_reviewing_reaches_annotate_and_ground(project, owl, serve, visit, built):
    with (project.data / "captions.csv").open("a") as file:
        file.write("5.png,<b>a bird</b> <script>alert(1)</script>,train\n")
    built("ground")
    api = serve()
    page, second_tab = visit(api, "review"), visit(api, "review")
    expect(second_tab.locator("#count")).to_have_text("1 to 20 of 37")
    button(page, "Next").click()
    expect(page.locator("#count")).to_have_text("21 to 37 of 37")
    expect(page.locator(".card .text").last).to_have_text("<b>a bird</b> <script>alert(1)</script>")
    page.get_by_label("Split").select_option("train")
    page.locator("#text").fill("0.png")
    expect(page.locator("#count")).to_have_text("1 to 3 of 3")
    first, second, third = page.locator(".card").all()
    expect(third.locator(".tokens b")).to_have_count(2)

    first.get_by_label("tense").evaluate(
        "select => ['be', 'ed'].map(value => { select.value = value; select.onchange({target: select}); })"
    )  # faster than either is saved
    expect(page.locator("#rerun summary")).to_have_text("1 to apply. Will rerun: annotate, ground")
    stale = second_tab.locator(".card").first
    stale.get_by_label("tense").select_option("be")
    expect(stale).to_contain_text("corrected elsewhere")
    expect(stale.get_by_label("tense")).to_have_value("ed")

    button(second, "Drop").press("Enter")
    expect(button(second, "Restore")).to_be_focused()
    button(page, "Undo").press("Enter")
    expect(button(second, "Drop")).to_be_visible()
    button(third, "Edit text or boxes").press("Enter")
    page.keyboard.press("End")
    page.keyboard.type(" today")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    page.get_by_label("2. a bench").check()
    drag(page, "#edit-stage", (20, 10), (12, 1), (18, 4))
    button(page, "Save").press("Enter")
    expect(third).to_contain_text("corrected, not yet applied")
    expect(button(third, "Edit text or boxes")).to_be_focused()

    rows = built()
    assert (rows["0.png#0"]["tense"], rows["0.png#2"]["tokens"][-1], len(rows)) == ("ed", "today", 37)
    button(page, "Apply").click()
    expect(page.locator("#rerun summary")).to_have_text("0 to apply. Nothing will rerun.")
    assert built("ground")["0.png#2"]["boxes"] == [[[1, 0, 11, 10]], [[10, 5, 20, 10], [12, 1, 18, 4]]]


def test_both_views_by_touch_on_a_phone(cli, project, owl, serve, visit, built):
    cli("train-pointer", *project.options)
    page = visit(serve("train-pointer"), phone=True)
    button(page, "From the corpus").tap()
    page.get_by_role("img", name="3.png").tap()
    expect(page.locator(".box")).to_have_count(1)
    button(page, "Add a box").tap()
    expect_boxes(page, "6,3,14,7")
    drag(page, "#stage", (20, 10), (10, 5), (13, 6), touch=True)
    expect_boxes(page, "9,4,17,8")
    drag(page, "#stage", (20, 10), (1, 1), (5, 8), touch=True)
    expect_boxes(page, "9,4,17,8", "1,1,5,8")
    button(page, "Move region 1 later").tap()
    expect_boxes(page, "1,1,5,8", "9,4,17,8")
    page.locator("#caption mark").first.tap()
    expect(page.locator(".box").first).to_have_class(re.compile("lit"))
    assert fits(page)

    page.get_by_role("link", name="Review").tap()
    card = page.locator(".card").first
    button(card, "Edit text or boxes").tap()
    drag(page, "#edit-stage", (20, 10), (5, 5), (9, 5), touch=True)
    button(page, "Save").tap()
    expect(card).to_contain_text("corrected")
    assert fits(page)
    assert built("ground")["0.png#0"]["boxes"] == [[[4, 0, 14, 10]]]
