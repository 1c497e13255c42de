"""What must stay the same in a translated file, as read by other code than raynmt's: lxml, polib and msgfmt."""

import re
import subprocess
from collections import Counter
from pathlib import Path

import lxml.html
import polib
from lxml import etree
from markdown_it import MarkdownIt

_PROSE_ATTRIBUTES = re.compile("alt|title|placeholder|aria-.*|abbr|summary|label|content|value|(xml:)?lang|dir")
_CODE = ("script", "style", "pre", "code", "kbd", "samp", "tt", "var", "textarea")
_MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
_FRONT_MATTER = re.compile(r"\A---\s*\n[\w#].*?\n---\s*\n", re.DOTALL)
_XML = etree.XMLParser(resolve_entities=False, huge_tree=True)


def html_structure(data: bytes) -> Counter:
    """Each element with its ancestors, its attributes that are not prose, and its text if it is code."""
    found: Counter = Counter()
    for element in lxml.html.document_fromstring(data or b"<p>").iter(etree.Element) if data.strip() else ():
        attributes = sorted(each for each in element.items() if not _PROSE_ATTRIBUTES.fullmatch(each[0]))
        code = element.text_content() if element.tag in _CODE else ""
        found[(*(each.tag for each in element.iterancestors()), element.tag, *attributes, code)] += 1
    return found


def markdown_structure(text: str) -> Counter:
    """That of its HTML, without the anchors that translated headings get."""
    page = _MARKDOWN.render(_FRONT_MATTER.sub("", text))
    return html_structure(b'<meta charset="utf-8">' + re.sub(r'<a id="[^"]*"></a>', "", page).encode())


def subtitle_structure(text: str) -> list[object]:
    """Each block's lines up to its times, whether it has text, and its tags that stay open."""
    blocks: list[object] = []
    for block in re.split(r"\n\s*\n", "\n".join(text.strip().splitlines())):
        head, times, rest = re.match(r"(?s)(?:(.*?)([^\n]*-->[^\n]*))?(.*)", block).groups()
        opened, closed = (Counter(re.findall(rf"<{slash}([a-z]+)", rest)) for slash in ("", "/"))
        blocks.append((head, times, bool(rest.strip()), opened - closed, closed - opened))
    return blocks


def catalogue_structure(file: Path) -> list[object]:
    return [
        (each.msgctxt, each.msgid, each.msgid_plural, each.occurrences, each.comment, set(each.flags) - {"fuzzy"})
        for each in polib.pofile(str(file))
    ]


def passes_msgfmt(file: Path) -> bool:
    """Without --use-fuzzy, msgfmt would check none of the entries that a model wrote."""
    command = ["msgfmt", "--check", "--use-fuzzy", "--output-file=/dev/null", file]
    return subprocess.run(command, capture_output=True).returncode == 0


def read_xml(data: bytes) -> etree._Element:
    return etree.fromstring(data, _XML)


def without_targets(data: bytes) -> bytes:
    """The XLIFF file as it was before anybody translated it."""
    root = read_xml(data)
    for element in root.iter("{*}trans-unit", "{*}segment"):
        element[:] = [child for child in element if not str(child.tag).endswith("target")]
        for name in ("approved", "state", "subState"):
            element.attrib.pop(name, None)
    for file in root.iter("{*}file", "{*}xliff"):
        for name in {"target-language", "trgLang"}.intersection(file.attrib):
            file.set(name, "fr")
    return etree.tostring(root.getroottree(), encoding="utf-8", xml_declaration=True)


def xliff_structure(data: bytes) -> list[object]:
    return [etree.tostring(each, with_tail=False) for each in read_xml(data).iter("{*}source", "{*}seg-source")]


def xliff_pairs(data: bytes) -> list[tuple[etree._Element, etree._Element]]:
    units = read_xml(data).iter("{*}trans-unit", "{*}segment")
    pairs = ((unit.findall("{*}seg-source") + unit.findall("{*}source"), unit.find("{*}target")) for unit in units)
    return [(sources[0], target) for sources, target in pairs if target is not None]


def inline_codes(element: etree._Element) -> Counter:
    """Each inline element with its attributes, and the paired ones around it."""
    return Counter(
        (each.tag, *each.items(), len(each) and sum(1 for _ in each.iterancestors()))
        for each in element.iterdescendants(etree.Element)
    )


class Schemas(etree.Resolver):
    """The OASIS schemas in a folder, which also has the xml.xsd that they import."""

    def __init__(self, folder: Path) -> None:
        self._folder, parser = folder, etree.XMLParser()
        parser.resolvers.add(self)
        files = {"1": next(folder.glob("xliff-core-1.2-*.xsd")), "2": folder / "xliff-core-2.0.xsd"}
        self._schemas = {version: etree.XMLSchema(etree.parse(file, parser)) for version, file in files.items()}

    def resolve(self, url: str, _: object, context: object) -> object:
        return self.resolve_filename(str(self._folder / url.rpartition("/")[2]), context)

    def accept(self, data: bytes) -> bool:
        root = read_xml(data)
        return bool(self._schemas["2" if root.get("version", "").startswith("2") else "1"].validate(root))
