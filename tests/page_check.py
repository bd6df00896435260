"""Open a report in headless Chromium, at desktop and phone width."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

WIDTHS = {"desktop": 1280, "phone": 375}
_OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
_BROKEN = "[...document.images].filter(image => !image.naturalWidth).map(image => image.alt)"


def check_page(path: Path, screenshots: Path | None = None) -> str:
    """Assert that the page fits, shows its images and loads nothing else. Return its text."""
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("chromium is not installed")
    address = path.resolve().as_uri()
    requests, errors = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_context(offline=True).new_page()
        page.on("request", lambda request: requests.append(request.url))
        # A load that the page's own security policy blocks shows up only on the console.
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto(address)
        page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
        for name, width in WIDTHS.items():
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(_OVERFLOW) <= 0, f"the page scrolls sideways at {name} width"
            if screenshots:
                page.screenshot(path=screenshots / f"{name}.png", full_page=True)
        broken, text = page.evaluate(_BROKEN), page.inner_text("body")
        browser.close()
    loaded = [url for url in requests if url != address and not url.startswith("data:")]
    assert not loaded, f"the page loads {loaded}"
    assert not errors, f"the page reports {errors}"
    assert not broken, f"images do not show: {broken}"
    return text
