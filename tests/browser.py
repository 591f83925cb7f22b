"""A real browser, for the pages that the package writes.

A folder's conftest.py imports the fixtures `browser` and `visit` from here. Tests skip where no chromium is on PATH;
scripts/install_browser installs one.
"""

import shutil

import pytest
from playwright.sync_api import sync_playwright

SCREENS = {
    "phone": {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True},
    "desktop": {"viewport": {"width": 1280, "height": 900}},
}


@pytest.fixture(scope="module")
def browser():
    """Headless chromium. It lasts for a module only, since Playwright holds the thread's event loop while it runs."""
    executable = shutil.which("chromium")
    if executable is None:
        pytest.skip("chromium is not on PATH; scripts/install_browser installs it")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=executable, args=["--disable-gpu", "--disable-quic"])
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser):
    """`visit(path, screen)` opens a file offline in a new profile, and returns Playwright's page.

    Further keywords go to Playwright's `new_context`. The test fails if the page raises an error, breaks its content
    security policy, or asks for anything but a page on disk.
    """
    contexts = []
    faults = []

    def note_console(message):
        if message.type == "error":
            faults.append(message.text)

    def note_request(request):
        if not (request.url.startswith("file:") and request.is_navigation_request()):
            faults.append(f"The page asked for {request.url}")

    def open_page(path, screen="desktop", **options):
        context = browser.new_context(offline=True, **SCREENS[screen], **options)
        contexts.append(context)
        context.set_default_timeout(20_000)
        context.on("console", note_console)
        context.on("request", note_request)
        context.on("weberror", lambda raised: faults.append(str(raised.error)))
        page = context.new_page()
        page.goto(path.resolve().as_uri())
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


def scrolls_sideways(page):
    """Whether the page is wider than its screen."""
    return page.evaluate("document.documentElement.scrollWidth") > page.viewport_size["width"]
