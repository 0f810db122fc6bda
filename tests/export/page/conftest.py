import made_exports
import pytest
from made_browser import unavailable
from made_phones import Host, Phone

from leafcoop.config import cache_folder
from leafcoop.export.page import engine, files, npm, write_page

USERS_CACHE = cache_folder()  # before each session is given a cache of its own
ADVICE = """class,local name,What to do
rust,Kutu,"Call the office.
Bring <img src=x onerror=window.hacked=1> a leaf."
not sure,,Ring 555 0100.
"""


@pytest.fixture(scope="package")
def real_engine(browser):
    """ONNX Runtime Web from the user's own cache, so that it is fetched once on a computer."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LEAFCOOP_CACHE", str(USERS_CACHE))
        try:
            return engine.engine_files()
        except npm.EngineUnavailable as error:
            unavailable(str(error))


@pytest.fixture(scope="package")
def publish(real_engine):
    def write(folder, advice=None):
        if advice:
            (folder.parent / "advice.csv").write_text(advice, "utf-8")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(files, "engine_files", lambda: real_engine)
            write_page(folder, folder.parent / "advice.csv" if advice else None)
        return folder

    return write


@pytest.fixture(scope="package")
def site(tmp_path_factory, publish):
    """One host's folder, with a classifier in crops/ and a segmenter in masks/."""
    root = tmp_path_factory.mktemp("site")
    publish(made_exports.classifier(root / "crops"), ADVICE)
    publish(made_exports.segmenter(root / "masks"))
    return root


@pytest.fixture(scope="package")
def host(site):
    host = Host(site)
    yield host
    host.stop()


@pytest.fixture
def new_phone(browser):
    phone = Phone(browser)
    yield phone
    phone.context.close()
    assert not phone.errors


@pytest.fixture(scope="package")
def _opened(browser, host):
    phone = Phone(browser).open(host.url + "crops/")
    yield phone
    phone.context.close()


@pytest.fixture
def phone(_opened):
    """On the classifier's page. Tests share it, since loading the engine takes a second."""
    _opened.errors.clear()
    yield _opened
    assert not _opened.errors
