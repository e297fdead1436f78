"""A page in Chromium, as its reader has it."""

import shutil
from contextlib import contextmanager

import pandas as pd
import pytest

# What overflows its box or is split within a word, among everything that is laid out.
FAULTS = r"""() => {
  const faults = [], root = document.documentElement, range = document.createRange();
  if (root.scrollWidth > root.clientWidth) faults.push("the page scrolls sideways");
  for (const box of document.querySelectorAll(".scroll, td, th, .card, dd, .chart > div")) {
    if (box.scrollWidth > box.clientWidth + 1) faults.push(`clipped: ${box.textContent}`);
  }
  const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const text = texts.currentNode;
    range.selectNodeContents(text);
    if (range.getClientRects().length < 2) continue;
    for (const word of text.data.matchAll(/\d{4}-\d\d-\d\d$|[\p{L}\p{N}]+([.,]\d+\p{L}*)*/gu)) {
      range.setStart(text, word.index);
      range.setEnd(text, word.index + word[0].length);
      const lines = new Set([...range.getClientRects()].map(box => Math.round(box.top)));
      if (lines.size > 1 && word[0].length <= 22) faults.push(`split: ${word[0]}`);
    }
  }
  return faults;
}"""
SHOW_EVERYTHING = """() => {
  document.body.hidden = true;  // or each click lays the page out again
  document.querySelectorAll("tr.opens:nth-child(-n + 2)").forEach(row => row.click());
  document.querySelectorAll(".aside").forEach(panel => panel.classList.remove("aside"));
  document.body.hidden = false;
}"""
# An amount is what it shows on hover.
CELLS = """table => [table.tHead, ...table.tBodies].flatMap(part => [...part.rows])
  .filter(row => !row.matches(".inner")).map(row => [...row.cells].map(cell =>
    cell.title && !cell.matches(".gauge") ? parseFloat(cell.title.replaceAll(",", ""))
      : cell.textContent === "0" && cell.tagName === "TD" && !cell.className.match(/text|day/) ? 0
      : cell.textContent))"""


@contextmanager
def chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    if (program := next(filter(None, map(shutil.which, names)), None)) is None:
        pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@contextmanager
def opened(browser, path, width=1280, **options):
    """Offline. It must give no error, and ask for no other file."""
    page = browser.new_page(viewport={"width": width, "height": 900}, offline=True, **options)
    errors, requests = [], []
    page.on("pageerror", errors.append)
    page.on("console", lambda said: said.type in ("error", "warning") and errors.append(said.text))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    if page.locator(".chart").count() and options.get("java_script_enabled", True):
        page.wait_for_selector("body[data-charts=drawn]")
    yield page
    page.close()
    assert not errors and [url for url in requests if url[:5] != "data:"] == [path.as_uri()]


def figure(page, title):
    return page.locator("figure", has=page.get_by_text(title, exact=True)).first


def cells(within):
    """The rows that the first table here shows, by their first cell."""
    headings, *rows = within.locator("table").first.evaluate(CELLS)
    return pd.DataFrame(rows, columns=headings).set_index(headings[0])


def open_row(within, place=0):
    within.locator("tr.opens").nth(place).dispatch_event("click")
    return cells(within.locator("tr.inner").last)
