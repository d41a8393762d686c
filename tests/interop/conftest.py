"""The fixtures that several files share: Chromium, with no way off the machine, and a cache."""

import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    assert chromium, "this test needs Chromium on the PATH"
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[offline])


@pytest.fixture(scope="session")
def binding_cache(tmp_path_factory):
    """So that the part for this environment's LibTorch is built once."""
    return tmp_path_factory.mktemp("cache")
