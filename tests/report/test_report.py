"""Tests of the HTML report in headless Chromium."""

import csv
import json
import random
import shutil

import pyarrow as pa
import pytest
from conftest import Project, run_command, run_with_overrides
from playwright.sync_api import expect, sync_playwright
from scipy import stats
from test_export import make_evidence, make_fact

from factmill.conf.paths import resolve_path
from factmill.core import schemas
from factmill.core.metadata import FactsMetadata
from factmill.evaluation.reviews import read_review_labels
from factmill.readers.files import File
from factmill.storage.store import Store

HTML_MARKUP = '</script><img src="x" onerror="window.broken=1"><!--'
HEADS = [f"h{index:02}" for index in range(20)]
DENY_STORAGE_SCRIPT = """Object.defineProperty(window, "localStorage", {
    get() { throw new DOMException("denied", "SecurityError"); } });"""
FILL_STORAGE_SCRIPT = """() => {
    for (let size = 1 << 23, index = 0; size >= 1; index++) {
        try { localStorage.setItem(`filler${index}`, "x".repeat(size)); } catch { size >>= 1; }
    }
}"""


def publish_facts(directory, facts, validation_rows=()):
    """Store `facts` as a new run in `directory`, and return the run's version.

    Without `validation_rows` the report has no plots, which take most of its rendering time.
    """
    store = Store(directory / "work")
    with store.publish_version("facts", 0) as pending_version:
        pending_version.write_part(pa.Table.from_pylist(facts, schemas.FACTS))
        pending_version.metadata = FactsMetadata(
            thresholds={"diejob": 0.5}, ranked_by="diejob", calibrations={"diejob": {}}
        )
    with store.publish_version("held_out", 0) as pending_version:
        points = [{"extractor": "diejob"} | row for row in validation_rows]
        pending_version.write_part(pa.Table.from_pylist(points, schemas.HELD_OUT))
    return store.get_manifest("facts").version


def make_scored_fact(head, confidence, **columns):
    return make_fact(head, make_evidence("p", confidence, extractor="diejob"), **columns)


def publish_heads(directory, heads=HEADS):
    return publish_facts(directory, [make_scored_fact(head, 0.9) for head in heads])


def create_project(directory):
    project = Project(directory)
    project.write_pages(["x"])
    project.write_triples([("a", "r", "b")])
    project.write_config(
        extractors="diejob", model="work", relations=["r"], diejob={"method": "dictionary"}
    )


def generate_report(directory, verdicts=None, file_name="report.html"):
    """Write a report whose `reviews` has `verdicts`, by head, and return its URL."""
    options = []
    if verdicts:
        lines = [f"{head},r,t,{verdict}\n" for head, verdict in verdicts.items()]
        (directory / "reviews.csv").write_text("head,relation,tail,verdict\n" + "".join(lines))
        options = ["--set", "reviews=reviews.csv"]
    run_command("report", directory / "config.yaml", "--output", directory / file_name, *options)
    return (directory / file_name).as_uri()


def open_tab(context, url):
    tab = context.new_page()
    tab.goto(url)
    return tab


def format_button_selector(head, verdict):
    return f"#list tr:has(td[title='{head}']) button.{verdict}"


def locate_button(tab, head, verdict):
    return tab.locator(format_button_selector(head, verdict))


def click_verdict(tab, verdict, *heads):
    selectors = [format_button_selector(head, verdict) for head in heads]
    tab.evaluate("(all) => all.forEach((one) => document.querySelector(one).click())", selectors)


def list_heads(tab):
    return tab.locator("#list td:nth-child(2)").all_text_contents()


def locate_selected_head(tab):
    return tab.locator("#list tr[aria-current=true] td:nth-child(2)")


def is_unobscured(locator):
    """Return whether the element's top and bottom are in the viewport, with nothing over them."""
    return locator.evaluate("""(element) => {
        const { left, width, top, bottom } = element.getBoundingClientRect();
        return [top + 2, bottom - 2].every(
            (y) => element.contains(document.elementFromPoint(left + width / 2, y)));
    }""")


def read_threshold_table(tab):
    """Return the other cells of each row, by the text of its threshold cell."""
    rows = tab.locator("#threshold-table tbody tr").evaluate_all(
        "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
    )
    return {threshold: cells for threshold, *cells in rows}


def format_wilson_estimate(right_count, label_count):
    low, high = stats.binomtest(right_count, label_count).proportion_ci(method="wilson")
    return f"{right_count / label_count:.1%} ({low:.1%} to {high:.1%})"


def download_labels(tab):
    with tab.expect_download() as download:
        tab.click("#save")
    return download.value.path()


def save_verdicts(tab):
    """Press the save button, and return the downloaded verdicts by head."""
    with open(download_labels(tab), newline="", encoding="utf-8") as file:
        return {row["head"]: row["verdict"] for row in csv.DictReader(file)}


def write_snapshot(tab, run, heads):
    """Store labels as one array per run, the format of reports that are already on disk."""
    rows = json.dumps([[head, "r", "t", True, 0.9] for head in heads])
    tab.evaluate("([key, rows]) => localStorage.setItem(key, rows)", [f"factmill work {run}", rows])


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def context(browser):
    """A browser profile with empty storage. An uncaught script error fails the test."""
    errors = []
    with browser.new_context() as context:
        context.on("weberror", lambda web_error: errors.append(web_error.error))
        yield context
    assert errors == []


@pytest.fixture
def directory(tmp_path):
    """The directory of a project with one run, which has a fact for each of `HEADS`."""
    directory = tmp_path / "my data [2]"
    create_project(directory)
    publish_heads(directory)
    return directory


def test_report_marks_new_heads_and_tails(context, directory):
    evidence = make_evidence("p", 0.9, extractor="diejob")
    facts = [
        make_fact("new:Nora", evidence, head_in_kb=False, tail="1961", tail_is_text=True),
        make_fact("Q1", evidence, tail="new:Marsh Works", tail_is_text=True),
    ]
    publish_facts(directory, facts)
    tab = open_tab(context, generate_report(directory))
    cells = tab.locator("td.name:has(.badge:text('New entity'))").all()
    assert [cell.get_attribute("title") for cell in cells] == ["new:Nora", "new:Marsh Works"]


def test_report_searches_filters_sorts_and_saves_labels(context, directory):
    def make_diejob_evidence(page_id, confidence, **fields):
        return make_evidence(page_id, confidence, extractor="diejob", **fields)

    emoji_evidence = make_diejob_evidence("p", 0.99, sentence="😀 Åsa left Oslo.")
    markup_evidence = make_diejob_evidence(HTML_MARKUP, 0.95, sentence=HTML_MARKUP)
    facts = [
        make_fact("=Åsa(1)", emoji_evidence | {"tail_start": 11, "tail_end": 15}, tail='Os"lo,'),
        make_fact(HTML_MARKUP, markup_evidence, relation=HTML_MARKUP),
        *(
            make_fact(f"h{index:02}", make_diejob_evidence("p", 0.9 - index / 100), in_kb=index < 5)
            for index in range(60)
        ),
    ]
    publish_facts(directory, facts)
    report_url = generate_report(directory)
    tab = context.new_page()
    console_messages, requested_urls = [], []
    tab.on("console", lambda message: console_messages.append(message.text))
    tab.on("request", lambda request: requested_urls.append(request.url))
    tab.goto(report_url)
    rows, row_range = tab.locator("#list tbody tr"), tab.locator("#row-range")
    expect(row_range).to_have_text("1 to 25 of 38")
    expect(rows.first.locator("mark")).to_have_text("Oslo")
    expect(rows.nth(1).locator(".name").first).to_have_text(HTML_MARKUP)
    expect(tab.locator("img")).to_have_count(0)
    tab.click("#next")
    expect(row_range).to_have_text("26 to 38 of 38")
    tab.fill("#min-confidence", "0")
    tab.select_option("#kb-status", "")
    expect(row_range).to_have_text("1 to 25 of 62")
    tab.click("[data-sort=confidence]")
    expect(rows.first).to_contain_text("h59")
    tab.select_option("#relation", HTML_MARKUP)
    rows.get_by_label("Mark wrong").click()
    tab.select_option("#relation", "")
    tab.fill("#search", "asa OSLO")
    rows.get_by_label("Mark wrong").click()
    rows.get_by_label("Mark right").click()
    saved_path = shutil.copy(download_labels(tab), directory / "marks.csv")
    tab.reload()
    expect(tab.locator("#label-counts")).to_have_text("1 right, 1 wrong")
    assert console_messages == []
    assert set(requested_urls) == {report_url}
    assert "'=Åsa(1)" in saved_path.read_text(encoding="utf-8")
    labels = read_review_labels([File(resolve_path(saved_path))]).drop_columns("key").to_pylist()
    assert [tuple(label.values()) for label in labels] == [
        (HTML_MARKUP, HTML_MARKUP, "t", False, 0.95),
        ("=Åsa(1)", "r", 'Os"lo,', True, 0.99),
    ]


def test_a_run_reads_back_the_labels_saved_from_its_report(context, trained, copy, tmp_path):
    run_with_overrides("report", trained, copy, "--output", tmp_path / "report.html")
    tab = open_tab(context, (tmp_path / "report.html").as_uri())
    rows = tab.locator("#list tr:has(td.name)")
    rows.nth(0).locator("button.wrong").click()
    rows.nth(1).locator("button.right").click()
    shutil.copy(download_labels(tab), reviews := tmp_path / "marks.csv")
    with reviews.open(newline="", encoding="utf-8") as file:
        keys = {row["verdict"]: (row["head"], row["tail"]) for row in csv.DictReader(file)}

    def read_confidences():
        facts = Store(tmp_path / "work").read_table("facts").to_pylist()
        return {(fact["head"], fact["tail"]): fact["confidence"] for fact in facts}

    assert all(0.5 <= read_confidences()[keys[verdict]] < 1 for verdict in ("right", "wrong"))
    run_with_overrides("run", trained, [*copy, f"reviews={reviews}"])
    assert keys["wrong"] not in read_confidences()
    assert read_confidences()[keys["right"]] == 1


def test_two_tabs_merge_added_changed_and_removed_labels(context, directory):
    report_url = generate_report(directory)
    tabs = [open_tab(context, report_url) for _ in range(2)]
    click_verdict(tabs[0], "right", *HEADS[:10])
    click_verdict(tabs[1], "wrong", HEADS[10])
    tabs[0].reload()
    expect(tabs[0].locator("#label-counts")).to_have_text("10 right, 1 wrong")

    expected = dict.fromkeys(HEADS[:10], "right") | {HEADS[10]: "wrong"}
    generator = random.Random(0)
    for _ in range(16):
        tab, head = generator.choice(tabs), generator.choice(HEADS[8:12])
        verdict = generator.choice(["right", "wrong"])
        click_verdict(tab, verdict, head)
        if expected.pop(head, None) != verdict:
            expected[head] = verdict
        pressed_state = "true" if head in expected else "false"
        for synchronized_tab in tabs:
            button = locate_button(synchronized_tab, head, verdict)
            expect(button).to_have_attribute("aria-pressed", pressed_state)
    assert [save_verdicts(tab) for tab in tabs] == [expected, expected]


def test_regenerated_report_merges_browser_labels_with_reviews(context, directory):
    tab = open_tab(context, generate_report(directory))
    click_verdict(tab, "right", *HEADS[:10])
    click_verdict(tab, "wrong", "h10", "h10")  # An undone click must not hide a later label.
    reviews = dict.fromkeys([*HEADS[10:], *(f"unlisted{index}" for index in range(20))], "wrong")
    tab.goto(generate_report(directory, reviews))
    expect(tab.locator("#label-counts")).to_have_text("10 right, 30 wrong")
    expected = dict.fromkeys(HEADS[:10], "right") | reviews
    assert save_verdicts(tab) == expected

    # Browser edits override older rows of `reviews`; a row edited since the save overrides them.
    click_verdict(tab, "wrong", "h00", "h11")
    click_verdict(tab, "right", "h12")
    tab.goto(generate_report(directory, expected | {"h01": "wrong"}))
    del expected["h11"]
    assert save_verdicts(tab) == expected | {"h00": "wrong", "h01": "wrong", "h12": "right"}


def test_unsaved_labels_survive_a_rebuilt_or_moved_work_dir(context, directory):
    tab = open_tab(context, generate_report(directory))
    click_verdict(tab, "right", *HEADS[:10])
    shutil.rmtree(directory / "work")
    publish_heads(directory, HEADS[4:])
    tab.goto(generate_report(directory))
    expect(tab.locator("#label-details")).to_have_text("(4 on unlisted facts) · 10 unsaved")
    click_verdict(tab, "wrong", "h19")

    moved_directory = directory.rename(directory.with_name("moved"))
    publish_heads(moved_directory, HEADS[15:])
    tab.goto(generate_report(moved_directory))
    assert save_verdicts(tab) == dict.fromkeys(HEADS[:10], "right") | {"h19": "wrong"}


def test_projects_with_the_same_name_keep_separate_labels(context, directory):
    other_directory = directory.with_name("other")
    create_project(other_directory)
    publish_heads(other_directory)
    tab = open_tab(context, generate_report(directory))
    other_tab = open_tab(context, generate_report(other_directory))
    click_verdict(tab, "right", "h00", "h01")
    click_verdict(other_tab, "wrong", "h00")
    assert save_verdicts(other_tab) == {"h00": "wrong"}
    assert save_verdicts(tab) == {"h00": "right", "h01": "right"}


def test_snapshot_labels_load_for_known_runs_and_import_on_request(context, directory):
    earlier_run = publish_heads(directory)
    publish_heads(directory)
    tab = open_tab(context, generate_report(directory, {"h05": "wrong"}))
    write_snapshot(tab, earlier_run, ["h00", "h01"])
    write_snapshot(tab, "20200101T000000.000000Z-0000", ["h02"])
    tab.reload()
    expect(tab.locator("#label-counts")).to_have_text("2 right, 1 wrong")
    expect(tab.locator("#import-notice")).to_contain_text("holds 1 review labels")
    click_verdict(tab, "right", "h01")
    tab.click("#import")
    tab.reload()
    expect(tab.locator("#import-notice")).to_be_hidden()
    assert save_verdicts(tab) == {"h00": "right", "h02": "right", "h05": "wrong"}


@pytest.mark.parametrize("storage_state", ["unavailable", "full"])
def test_storage_failure_shows_a_warning_and_labels_still_save(context, directory, storage_state):
    if storage_state == "unavailable":
        context.add_init_script(DENY_STORAGE_SCRIPT)
    tab = open_tab(context, generate_report(directory, {"h05": "wrong"}))
    if storage_state == "full":
        tab.evaluate(FILL_STORAGE_SCRIPT)
    click_verdict(tab, "right", "h00", "h01")
    expect(tab.locator("#storage-warning")).to_be_visible()
    assert not tab.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))")
    assert save_verdicts(tab) == {"h00": "right", "h01": "right", "h05": "wrong"}
    expect(tab.locator("#storage-warning")).to_be_hidden()


def test_retried_write_does_not_overwrite_a_newer_label(context, directory):
    report_url = generate_report(directory)
    tab, other_tab = open_tab(context, report_url), open_tab(context, report_url)
    tab.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('quota'); }; }")
    click_verdict(tab, "right", "h00", "h01")
    click_verdict(other_tab, "wrong", "h00")
    expect(tab.locator("#label-counts")).to_have_text("1 right, 1 wrong")
    assert save_verdicts(tab) == {"h00": "wrong", "h01": "right"}


def test_evidence_shows_both_sentences_the_premises_and_the_whole_passage(context, directory):
    sentence = "She left Oslo" + " and travelled" * 20 + " to the end."
    record = make_evidence("p", 0.9, extractor="diejob", sentence=sentence)
    record |= {"sentence_start": 50, "tail_start": 59, "tail_end": 63, "inferred_from": HTML_MARKUP}
    record |= {"head_sentence": "😀 Dr Berg sang.", "head_sentence_start": 10}
    record |= {"head_text": "Dr Berg", "head_start": 12, "head_end": 19}
    publish_facts(directory, [make_fact("Ann Berg", record | {"entailment": 0.981})])
    with Store(directory / "work").publish_version("pages", 0) as pending_version:
        pending_version.write_part(
            pa.Table.from_pylist([{"id": "p", "title": HTML_MARKUP}], schemas.PAGES)
        )
    tab = open_tab(context, generate_report(directory))
    expect(tab.locator(".source")).to_contain_text(f"{HTML_MARKUP} (p)")
    expect(tab.locator(".source .badge").first).to_have_text("Entailment 0.98")
    passage = tab.locator(".passage")
    expect(passage.locator(".head")).to_have_text("Dr Berg")
    expect(passage.locator("mark")).to_have_text("Oslo")
    expect(tab.locator(".inference")).to_have_text(f"Inferred from: {HTML_MARKUP}")
    collapsed_text = f"😀 Dr Berg sang. […] {sentence[:173]}…"
    assert passage.inner_text() == collapsed_text
    tab.get_by_text("Full passage").click()
    assert passage.inner_text() == f"😀 Dr Berg sang. […] {sentence}"
    tab.keyboard.press("e")
    assert passage.inner_text() == collapsed_text


def test_threshold_table_and_plots_give_sample_sizes(context, directory):
    facts = [
        make_scored_fact("known", 0.99, in_kb=True),
        make_scored_fact("a", 0.9),
        make_scored_fact("ineligible", 0.01),
        make_scored_fact("b", 0.7, relation=HTML_MARKUP),
        make_scored_fact("c", 0.5),
        make_scored_fact("d", 0.3),
    ]
    validation_rows = [
        {"relation": "r" if index % 2 else "other", "score": index / 10, "in_kb": index > 4}
        for index in range(10)
    ]
    publish_facts(directory, facts, validation_rows)
    tab = open_tab(context, generate_report(directory))
    assert list_heads(tab) == ["a", "b", "c"]
    table = read_threshold_table(tab)
    assert table["0.300"] == ["4", "60.0%", "7", "", ""]
    assert table["Default: 0.500"] == ["3", "70.0%", "5", "0", ""]
    assert table["0.700"] == ["2", "80.0%", "3", "0", ""]
    assert table["0.990"] == ["0", "", "0", "0", ""]
    click_verdict(tab, "right", "a", "b")
    click_verdict(tab, "wrong", "c")
    tab.select_option("#threshold-relation", "r")
    table = read_threshold_table(tab)
    assert table["Default: 0.500"] == ["2", "70.0%", "3", "2", format_wilson_estimate(1, 2)]
    assert table["0.700"] == ["1", "90.0%", "2", "1", format_wilson_estimate(1, 1)]
    expect(tab.locator("figure svg")).to_contain_text(["AUC 1.00, n = 10", "n = 9"])
    expect(tab.locator("#calibration-summary")).to_contain_text("0.50, and 56% are in the KB")


def test_queues_propose_facts_and_estimate_precision_from_the_labelled_prefix(context, directory):
    facts = [make_scored_fact(f"h{index:02}", 1 - index / 32) for index in range(24)]
    publish_facts(directory, [make_scored_fact("known", 1, in_kb=True), *facts])
    tab = open_tab(context, generate_report(directory))
    tab.click("[data-queue=sample]")
    sample = list_heads(tab)
    assert sample != sorted(sample) == HEADS[:17]

    reviews = {sample[10]: "right", sample[12]: "wrong"}
    tab.goto(generate_report(directory, reviews))
    assert list_heads(tab) == sample
    expect(tab.locator("#sample-gap")).to_contain_text("2 labels after fact 1,")
    expect(tab.locator("#sample-estimate")).to_be_empty()
    tab.keyboard.type("y" * 8 + "nn")
    expect(locate_selected_head(tab)).to_have_text(sample[11])
    estimate = format_wilson_estimate(9, 11)
    expect(tab.locator("#sample-estimate")).to_contain_text(f"{estimate}, from 11 labels")
    expected = dict.fromkeys(sample[:8], "right") | dict.fromkeys(sample[8:10], "wrong")
    assert save_verdicts(tab) == expected | reviews

    tab.click("[data-queue=uncertain]")
    uncertain_heads = list_heads(tab)
    assert uncertain_heads[0] in ("h15", "h16", "h17")
    assert set(uncertain_heads) == {fact["head"] for fact in facts} - set(reviews)

    publish_facts(directory, facts)
    tab.goto(generate_report(directory))
    tab.click("[data-queue=sample]")
    assert list_heads(tab) != sample


def test_one_key_labels_a_fact_and_rows_stay_visible_at_800_pixels(context, directory):
    heads = [f"h{index:02}" for index in range(30)]
    publish_heads(directory, heads)
    tab = context.new_page()
    tab.set_viewport_size({"width": 800, "height": 700})
    tab.goto(generate_report(directory))
    tab.keyboard.type("y" * 24)
    assert is_unobscured(locate_button(tab, "h24", "wrong"))
    tab.keyboard.type("k" * 10)
    assert is_unobscured(tab.locator("tr[aria-current=true]"))
    tab.keyboard.type("u" + "j" * 10 + "nn")
    expect(tab.locator("#row-range")).to_have_text("26 to 30 of 30")
    assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")

    # These keys label nothing: the row is out of view, a modifier is held, or the search has focus.
    tab.evaluate("scrollTo(0, document.body.scrollHeight)")
    tab.keyboard.press("y")
    tab.keyboard.press("Control+y")
    tab.keyboard.type("/ynu")
    expect(tab.locator("#search")).to_have_value("ynu")
    expected = dict.fromkeys(heads[:14] + heads[15:24], "right")
    assert save_verdicts(tab) == expected | dict.fromkeys(heads[24:26], "wrong")


def test_filters_explain_hidden_matches_and_survive_back_and_reload(context, directory):
    facts = [make_scored_fact(f"known{index}", 0.95, in_kb=True) for index in range(4)]
    facts += [make_scored_fact(f"zoe{index:02}", 0.9 - index / 1000) for index in range(60)]
    publish_facts(directory, [*facts, make_scored_fact("other", 0.6)])
    tab = open_tab(context, generate_report(directory))
    expect(tab.locator("#filter-note")).to_be_hidden()
    tab.fill("#search", "known")
    expect(tab.locator("#filter-note")).to_contain_text("Filters hide 4 matching facts.")
    tab.click("#clear-filters")
    expect(tab.locator("#row-range")).to_have_text("1 to 4 of 4")

    tab.fill("#search", "zoe")
    tab.click("[data-sort=confidence]")
    tab.click("#next")
    tab.keyboard.type("j" * 12)
    scroll_top = tab.locator("#list-container").evaluate("(list) => list.scrollTop")
    assert scroll_top > 0
    tab.goto("about:blank")
    for navigate in (tab.go_back, tab.reload):
        navigate()
        expect(tab.locator("#search")).to_have_value("zoe")
        expect(tab.locator("#kb-status")).to_have_value("")
        expect(tab.locator("#row-range")).to_have_text("26 to 50 of 60")
        expect(locate_selected_head(tab)).to_have_text("zoe22")
        expect(tab.locator("#list-container")).to_have_js_property("scrollTop", scroll_top)


def test_report_of_a_run_without_facts_has_empty_queues(context, directory):
    publish_facts(directory, [])
    tab = open_tab(context, generate_report(directory))
    tab.click("[data-queue=sample]")
    tab.keyboard.type("yj")
    expect(tab.locator("#row-range")).to_have_text("This queue is empty")


def test_report_rejects_a_non_html_suffix(directory):
    output = run_command(
        "report", directory / "config.yaml", "--output", directory / "r.pdf", exit_code=1
    )
    assert "expected the suffix .html, found .pdf" in output
