"""Opening pages in a real Chromium."""

import shutil
from contextlib import contextmanager

MARKUP_NAMES = [
    "</script><script>window.ran=1</script>",
    '"><img src=x onerror="window.ran=1">',
    "<!-- <script> ]]> --> </title></style></template>",
    "&amp; &lt; &#60; &nosuch; &",
    "{a|<b> c} 'd' `${e}`",
    "back\\slash \\N \\n \\l \\",
    "nul\0 line\n bidi\u202e lone\ud800",
    "__proto__",
    "层 😀",
]

_QUIET_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def find_chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=_QUIET_FLAGS)
        yield browser
        browser.close()


def open_page(browser, path, **options):
    """The page at `path`. Its `problems` collects errors, policy violations and requests."""
    page = browser.new_page(**{"viewport": {"width": 1440, "height": 900}, **options})
    page.problems = problems = []
    page.on("pageerror", lambda error: problems.append(error.stack or str(error)))
    page.on("console", lambda line: line.type == "error" and problems.append(line.text))
    page.on("request", lambda sent: sent.url != path.as_uri() and problems.append(sent.url))
    page.goto(path.as_uri())
    return page
