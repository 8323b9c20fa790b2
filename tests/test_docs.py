"""The manual: its Python runs, its links resolve, and it leaves no key, command or name out."""

import pkgutil
import re
import shutil

import pytest
from conftest import EXAMPLE_DATA, ROOT

import tgisim as tg
from tgisim.cli import commands
from tgisim.models import FAMILIES, KINDS, KINETICS
from tgisim.study._schema import Table

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    """Each block, moved down to its own line of the page, so that a traceback points there."""
    text = text_of(page)
    found = (match for match in BLOCK.finditer(text) if match[1] == language)
    return ["\n" * text.count("\n", 0, match.start(2)) + match[2] for match in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    for name in ("scans.csv", "patients.csv"):
        shutil.copy(EXAMPLE_DATA / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.stem)
def test_a_page_runs(page, scratch):
    namespace = {"__name__": "__main__"}
    for code in blocks(page, "python"):
        exec(compile(code, page, "exec"), namespace)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", text_of(page)))
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_lists_every_page():
    readme = text_of("README.md")
    assert not [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme]


def test_the_whole_study_file_in_the_manual_loads(scratch):
    (scratch / "study.toml").write_text(blocks("docs/study-files.md", "toml")[0])
    study = tg.load_study("study.toml")
    assert len(study.scenarios) == 4 and study.design.patients == 600


@pytest.mark.parametrize(
    ("pages", "names"),
    [
        (["docs/models.md"], [*KINETICS, *FAMILIES, *KINDS]),
        (["docs/study-files.md"], [k for t in Table.__subclasses__() for k in t.model_fields]),
        (["docs/study-files.md"], tg.bundled_studies()),
        (["docs/command-line.md"], [m.name for m in pkgutil.iter_modules(commands.__path__)]),
        (PAGES, tg.__all__),
    ],
    ids=["models", "keys", "studies", "commands", "public names"],
)
def test_nothing_is_left_out(pages, names):
    text = "\n".join(map(text_of, pages))
    assert not [name for name in names if not re.search(rf"[`.\[]{re.escape(name)}\b", text)]
