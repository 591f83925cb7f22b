"""Real browsers, for the pages that the package writes, driven through WebDriver.

A folder's conftest.py imports the fixtures `browser` and `visit` from here. The tests run in
Chromium, or in those that TEST_BROWSERS names, such as "firefox webkit". They skip where Chromium
is absent, and fail where a named browser is. scripts/install_browser installs them. WebKit needs a
screen, which xvfb-run gives.
"""

import base64
import io
import os
import re
import shutil

import pypdf
import pytest
from selenium import webdriver
from selenium.common.exceptions import (
    ElementClickInterceptedException,
    ElementNotInteractableException,
)
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.support.wait import WebDriverWait

DRIVERS = {"chromium": "chromedriver", "firefox": "geckodriver", "webkit": "WebKitWebDriver"}
PHONE = {"width": 360, "height": 740}
_IS_LOADED = "return location.pathname.endsWith(arguments[0]) && document.readyState === 'complete'"
_NOTE_FAULTS = """
window.faults = [];
addEventListener("error", (event) => faults.push(event.message));
addEventListener("securitypolicyviolation", (event) => faults.push(event.violatedDirective));
"""


def start(engine, downloads):
    """A browser with a new profile, which saves downloads in a folder."""
    path = shutil.which(DRIVERS[engine])
    assert path, f"{DRIVERS[engine]} is not on PATH; scripts/install_browser {engine} installs it"
    if engine == "webkit":
        return webdriver.WebKitGTK(
            options=webdriver.WebKitGTKOptions(), service=webdriver.WebKitGTKService(path)
        )
    if engine == "firefox":
        options = webdriver.FirefoxOptions()
        options.add_argument("--headless")
        options.set_preference("browser.download.folderList", 2)
        options.set_preference("browser.download.dir", str(downloads))
        options.set_preference("browser.download.alwaysOpenPanel", False)
        return webdriver.Firefox(options, webdriver.FirefoxService(path))
    options = webdriver.ChromeOptions()
    for flag in ("headless", "disable-gpu", "disable-quic", "disable-component-update"):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    return webdriver.Chrome(options, webdriver.ChromeService(path))


class Page:
    """The open page, as its reader meets it.

    A target is an element, or a CSS selector for the first one in sight.
    """

    def __init__(self, engine, driver, downloads):
        self.engine = engine
        self.driver = driver
        self.downloads = downloads
        self.path = None
        self.screen = None

    def open(self, path, screen="desktop", scripts=True):
        """Without `scripts`, the page is as a mail program's preview shows it."""
        self.assert_no_faults()
        if not scripts:
            html = re.sub(
                "<script.*?</script>", "", path.read_text(encoding="utf-8"), flags=re.DOTALL
            )
            path = path.with_name("preview.html")
            path.write_text(html, encoding="utf-8")
        self.path = path
        self.screen = screen
        if screen == "phone":
            # No desktop browser's window is as narrow as a phone, and a frame can be.
            frame = path.with_name("phone.html")
            frame.write_text(
                f"<iframe src='{path.name}' width={PHONE['width']} "
                f"height={PHONE['height']}></iframe>"
            )
            self.driver.get(frame.as_uri())
            self.driver.switch_to.frame(0)
        else:
            self.driver.get(path.as_uri())
        self.until(lambda: self.run(_IS_LOADED, path.name))
        self.until(lambda: not scripts or not self.all("#needs-script"))
        self.run(_NOTE_FAULTS)
        if screen == "phone" and self.engine == "webkit":
            # It lets a frame take the keyboard only after a click.
            self.tap("h1")
        return self

    def reopen(self):
        return self.open(self.path, self.screen)

    def assert_no_faults(self):
        """The page raised no error, kept to its content security policy, and asked for nothing."""
        if self.path is None:
            return
        assert (
            self.run(
                "return [...(window.faults ?? []), "
                "...performance.getEntriesByType('resource').map((one) => one.name)]"
            )
            == []
        )
        if self.engine == "chromium":
            # Its console also has what went wrong while the page loaded.
            assert [
                entry for entry in self.driver.get_log("browser") if entry["level"] == "SEVERE"
            ] == []

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def until(self, condition):
        covered = (ElementClickInterceptedException, ElementNotInteractableException)
        return WebDriverWait(self.driver, 20, 0.05, ignored_exceptions=covered).until(
            lambda _: condition()
        )

    def all(self, selector, part="one"):
        """Every element in sight, or what a script's expression takes from each `one`."""
        shown = (
            "[...document.querySelectorAll(arguments[0])].filter((one) => "
            "one.getClientRects().length)"
        )
        return self.run(f"return {shown}.map((one) => {part})", selector)

    def one(self, target):
        if not isinstance(target, str):
            return target
        found = self.all(target)
        assert found, f"No {target} is shown"
        return found[0]

    def texts(self, selector):
        return [" ".join(text.split()) for text in self.all(selector, "one.innerText")]

    def text(self, selector):
        return " ".join(self.texts(selector))

    def values(self, selector):
        return self.all(selector, "one.value")

    def boxes(self, selector):
        """Where each element is on the screen: `left`, `right`, `top`, `bottom`,
        `width` and `height`.
        """
        return self.all(selector, "one.getBoundingClientRect().toJSON()")

    def reach(self, target):
        """Scroll to an element, and wait until a finger would land on it."""
        element = self.one(target)
        is_on_top = """
            arguments[0].scrollIntoView({block: "center"});
            const { x, y, width, height } = arguments[0].getBoundingClientRect();
            return arguments[0].contains(document.elementFromPoint(x + width / 2, y + height / 2));"""
        self.until(lambda: self.run(is_on_top, element))
        return element

    def tap(self, target, times=1):
        """With a finger on a phone, and otherwise with the mouse. WebKit's driver has no finger."""
        kind = "touch" if self.screen == "phone" and self.engine != "webkit" else "mouse"
        actions = ActionBuilder(self.driver, mouse=PointerInput(kind, kind), duration=0)
        actions.pointer_action.move_to(self.reach(target))
        for _ in range(times):
            actions.pointer_action.pointer_down().pointer_up().pause(0.1 if times > 1 else 0)
        actions.perform()

    def focus(self, target):
        self.run("window.focus(); arguments[0].focus(); arguments[0].select?.()", self.one(target))

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def enter(self, target):
        """Work a button from the keyboard."""
        self.focus(target)
        self.press(Keys.ENTER)

    def type(self, target, text):
        """Replace a box's text, a key at a time."""
        self.focus(target)
        self.press(str(text) or Keys.BACKSPACE)

    def paste(self, target, text):
        self.focus(target)
        self.run("document.execCommand('insertText', false, arguments[0])", text)

    def wheel(self, target):
        origin = ScrollOrigin.from_element(self.reach(target))
        ActionChains(self.driver).scroll_from_origin(origin, 0, -120).pause(0.2).perform()

    def choose(self, selector, label):
        next(
            one
            for one in self.one(selector).find_elements("tag name", "option")
            if one.text == label
        ).click()

    def enlarge_text(self, percent):
        self.run("document.documentElement.style.fontSize = arguments[0] + '%'", percent)

    def scrolls_sideways(self):
        return self.run(
            "return document.documentElement.scrollWidth > document.documentElement.clientWidth"
        )

    def printed(self):
        """The text of each sheet of paper."""
        if self.engine == "webkit":
            pytest.skip("WebKit's driver can't print")
        sheets = pypdf.PdfReader(io.BytesIO(base64.b64decode(self.driver.print_page()))).pages
        return [" ".join(sheet.extract_text().split()) for sheet in sheets]

    def download(self, target):
        """The file that a button saves."""
        if self.engine == "webkit":
            pytest.skip("WebKit's driver can't answer the dialog that saves a file")
        for earlier in self.downloads.iterdir():
            earlier.unlink()
        self.enter(target)
        return self.until(
            lambda: [path for path in self.downloads.glob("*.json") if path.stat().st_size]
        )[0]


@pytest.fixture(scope="module", params=os.environ.get("TEST_BROWSERS", "chromium").split())
def browser(request, tmp_path_factory):
    if "TEST_BROWSERS" not in os.environ and shutil.which("chromedriver") is None:
        pytest.skip("chromedriver is not on PATH; scripts/install_browser installs it")
    downloads = tmp_path_factory.mktemp("downloads")
    with start(request.param, downloads) as driver:
        driver.set_window_size(1280, 1000)
        yield request.param, driver, downloads


@pytest.fixture
def visit(browser):
    """`visit(path, screen)` opens a file and returns its `Page`.

    The test fails if the page has any fault.
    """
    page = Page(*browser)
    yield page.open
    page.assert_no_faults()
