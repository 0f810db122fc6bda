from contextlib import ExitStack

import made
import pytest

import leafcoop


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return made.encoder(tmp_path_factory.mktemp("app") / "encoder")


@pytest.fixture
def app(encoder):
    """Opens the app on a folder, and returns its address."""
    with ExitStack() as stack:
        yield lambda folder, **flags: stack.enter_context(
            leafcoop.open_app(folder, **{"encoder": encoder} | flags)
        )


@pytest.fixture
def tab(browser):
    """Opens an address in a new tab. No page may raise an error, or run a user's text."""
    context, errors = browser.new_context(), []
    context.set_default_timeout(60_000)
    context.on("weberror", lambda error: errors.append(error.error))
    context.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))

    def opened(address):
        page = context.new_page()
        page.goto(address)
        return page

    yield opened
    injected = sum(page.locator("img[src=x], main i").count() for page in context.pages)
    context.close()
    assert (errors, injected) == ([], 0)
