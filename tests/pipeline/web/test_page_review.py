"""The Review view in Chromium."""

import re

from playwright.sync_api import expect

SIZE = (20, 10)  # of the project's photos


def test_reviewing_reaches_annotate_and_ground(project, owl, serve, visit, built):
    with (project.data / "captions.csv").open("a") as file:
        file.write("5.png,<b>a bird</b> <script>alert(1)</script>,train\n")
    built("ground")
    api = serve()
    tab = visit(api, "review")
    count, said, rerun = (tab.locator(each) for each in ("#review-count", "#review-said", "#rerun summary"))
    tab.button("Next").click()
    expect(count).to_have_text("21 to 37 of 37")
    expect(tab.locator(".card .text").last).to_have_text("<b>a bird</b> <script>alert(1)</script>")
    tab.field("Split").select_option("train")
    tab.field("Text").fill("0.png")
    expect(count).to_have_text("1 to 3 of 3")
    first, second, third = tab.locator(".card").all()
    expect(third.locator(".tokens b")).to_have_count(2)

    first.get_by_label("tense").press("ArrowDown")
    tab.press("ArrowDown", "ArrowDown")
    expect(first.get_by_label("tense")).to_have_value("verb")
    expect(rerun).to_have_text("1 to apply. Will rerun: annotate, ground")
    second.press("d")
    expect(said).to_have_text("Dropped “a dog is running” of 0.png.")
    tab.button("Edit text or boxes", third).press("Enter")
    tab.press("Enter")  # a save without changes, which is no step
    expect(third).to_be_focused()
    with tab.failing("review/correct"):
        tab.button("Undo").click()
        expect(tab.locator("#review-problem")).to_contain_text("Not undone: dropped “a dog is running”")
    tab.reload()
    expect(count).to_have_text("1 to 3 of 3")
    tab.press("Control+z")
    expect(said).to_have_text("Undone: dropped “a dog is running” of 0.png.")
    tab.press("Control+z")
    expect(said).to_have_text("Undone: changed the tense of “A dog.” of 0.png.")
    expect(first.get_by_label("tense")).to_have_value("none")
    expect(tab.button("Undo")).to_be_disabled()

    third.press("e")
    tab.keyboard.type(" today")
    tab.press("Tab", "ArrowRight")
    tab.reload()
    expect(tab.locator("#edit-text")).to_have_value("a dog sitting on a bench in the park today")
    tab.get_by_label("2. a bench").check()
    tab.drag("#edit-stage", SIZE, (13, 1), (18, 4))
    tab.button("Save").press("Enter")
    expect(third).to_contain_text("corrected, not yet applied")
    for state in ("dropped", "corrected"):
        third.press("d")
        expect(third).to_contain_text(f"{state}, not yet applied")
    with tab.holding("review/apply"):
        tab.button("Apply").click()
        tab.button("Drop", second).focus()
        tab.come_back()
    expect(third).not_to_contain_text("not yet applied")
    expect(tab.button("Drop", second)).to_be_focused()
    expect(rerun).to_have_text("0 to apply. Nothing will rerun.")
    row = built("ground")["0.png#2"]
    assert (row["tokens"][-1], row["boxes"]) == (
        "today",
        [[[1, 0, 11, 10]], [[10, 5, 20, 10], [13, 1, 18, 4]]],
    )


def test_one_key_goes_through_a_queue_that_skips_nothing_and_keeps_its_place(project, serve, visit):
    with (project.data / "captions.csv").open("a") as file:
        file.writelines(f"{number}.png,a hen is running,train\n" * 2 for number in range(6))
    api = serve()
    tab = visit(api, "review")
    focused, seen = tab.locator(".card:focus-within"), []
    tab.field("Tense").select_option("be")
    tab.field("Text").press("Enter")
    expect(tab.locator("#review-count")).to_have_text("1 to 20 of 24")
    expect(focused).to_have_count(1)
    for number in range(24):
        seen.append(tab.evaluate("location.href"))
        if number < 3:  # which takes it out of the filter
            focused.get_by_label("tense").select_option("ed")
        if number == 21:
            api.stop()
            api = serve(port=api.base_url.port)
            tab.reload()
            expect(tab.field("Tense")).to_have_value("be")
            expect(focused).to_have_count(1)
            assert tab.evaluate("location.href") == seen[-1]
        tab.press("Enter" if number != 5 else "ArrowDown")
        if number < 23:
            tab.wait_for_function("seen => location.href !== seen && /at=/.test(location.hash)", arg=seen[-1])
    expect(tab.locator("#review-said")).to_have_text("That was the last one.")
    assert len({re.search("at=(.*)", each)[1] for each in seen}) == 24
    tab.go_back()
    expect(tab.locator("#review-count")).to_have_text("1 to 1 of 1")  # the one that was passed over
    expect(tab.locator("#overview")).to_contain_text("23 of 48 captions")


def test_another_tab_and_a_changed_corpus_on_a_phone(project, owl, serve, visit, built):
    built("ground")
    api = serve()
    other, tab = visit(api, "review"), visit(api, "review", phone=True)
    card, theirs = tab.locator(".card").first, other.locator(".card").first
    tab.button("Edit text or boxes", card).tap()
    tab.locator("#edit-text").fill("A dog sits.")
    tab.locator("#edit-stage .box").tap()
    tab.drag("#edit-stage", SIZE, (5, 5), (9, 5), touch=True)
    theirs.press("e")
    other.locator("#edit-text").fill("A dog stands.")
    other.press("Enter")
    expect(theirs).to_contain_text("A dog stands.")
    tab.button("Save").tap()
    expect(tab.locator("#edit-problem")).to_contain_text("It now reads: A dog stands.")
    tab.button("Save mine instead").tap()
    expect(card.locator(".text")).to_have_text("A dog sits.")
    assert built("ground")["0.png#0"]["boxes"] == [[[4, 0, 14, 10]]]

    tab.button("Drop", tab.locator(".card").nth(1)).tap()
    tab.button("Apply").tap()
    expect(tab.locator(".card").nth(1).locator(".tokens")).to_be_empty()
    expect(tab.locator(".card").nth(1)).to_contain_text("0.png · train")

    path = project.data / "captions.csv"
    path.write_text(path.read_text().replace("0.png,A dog.", "0.png,A hound."))
    tab.come_back()
    expect(tab.locator("#review-said")).to_contain_text("The caption file has changed")
    expect(card.locator(".text")).to_have_text("A hound.")
    tab.get_by_text("Corrections whose captions the corpus no longer has: 1").tap()
    expect(tab.locator("#stale")).to_contain_text("0.png, “A dog.”: reworded as “A dog sits.”")
    assert tab.fits()
    tab.button("Remove").tap()
    expect(tab.locator("#stale")).to_be_hidden()
    other.button("Drop", theirs).click()  # which this tab still shows
    expect(theirs.locator(".text")).to_have_text("A hound.")
    assert len(built()) == 35
