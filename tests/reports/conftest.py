from contextlib import contextmanager

import pytest

MISPLACED = """() => {
  const wrong = [], page = document.documentElement.getBoundingClientRect();
  const check = (label, frame) => {
    const box = label.getBoundingClientRect(), sides = [box.left - frame.left, frame.right - box.right];
    if (frame !== page) sides.push(box.top - frame.top, frame.bottom - box.bottom);
    if (box.width && Math.min(...sides) < -1) wrong.push(label.textContent);
  };
  for (const label of document.querySelectorAll(".tick, .scale-bar, .fault, .colour-bar span, .legend span")) {
    check(label, label.closest("figure")?.getBoundingClientRect() ?? page);
  }
  for (const part of document.querySelectorAll("figure, th, td, dd, li, button, input")) check(part, page);
  for (const part of document.querySelectorAll("html, th, td")) {
    if (part.scrollWidth > part.clientWidth + 1) wrong.push(part.tagName + " scrolls");
  }
  return wrong;
}"""
A4_TEXT_WIDTH = 688


@pytest.fixture(scope="module")
def chromium(browser):
    with browser() as page:
        yield page.context.browser


@pytest.fixture
def opened(chromium):
    """Opens a file in a new tab, and fails afterwards on any console message, script error or request."""

    @contextmanager
    def tab(file, **options):
        page, trouble = chromium.new_page(**{"viewport": {"width": 1280, "height": 720}} | options), []
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.route(
            lambda url: not url.startswith("file:"), lambda route: (trouble.append(route.request.url), route.abort())
        )
        page.goto(file.as_uri())
        page.wait_for_selector("[aria-busy=true]", state="detached")
        yield page
        page.wait_for_function("() => [...document.images].every(image => image.complete && image.naturalWidth)")
        page.close()
        assert trouble == []

    return tab


@pytest.fixture
def check_layout():
    """Labels lie inside their figures and nothing sticks out of the page: on a desktop, on a phone and on A4."""

    def check(page):
        for media, width in (("screen", 1280), ("screen", 390), ("print", A4_TEXT_WIDTH)):
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 720})
            assert page.evaluate(MISPLACED) == [], (media, width)

    return check
