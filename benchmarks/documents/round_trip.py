"""Whether real files come back as they were, under a translator that copies, and keep their structure under another.

raynmt leaves alone a segment whose translation is its source, so copying alone would prove little. The second
translator changes and lengthens every segment, or is a real model. Catalogues and XLIFF are emptied for it first.
"""

import itertools
import json
import re
from collections import Counter, defaultdict
from pathlib import Path

import polib
from lxml import etree

from benchmarks.common import arguments
from benchmarks.documents import structure
from raynmt.documents.document import Languages, Translate, Written
from raynmt.documents.files import DocumentFile, is_document
from raynmt.documents.segments import Result
from raynmt.errors import InputError
from raynmt.translation.text.spans import find_spans

ACCENTS = str.maketrans("aeiouAEO", "àéïôüÀÉÔ")
KINDS = {"pot": "po", "htm": "html", "xhtml": "html", "markdown": "md", "xliff": "xlf", "sdlxliff": "xlf"}


def copying(lines: list[str]) -> list[Result]:
    return [Result(line) for line in lines]


def pseudo(lines: list[str]) -> list[Result]:
    """Pseudo-localisation: accents on all that is not protected, and every long word twice."""

    def changed(line: str) -> str:
        edges = [0, *(edge for span in find_spans(line) for edge in (span.start, span.end)), len(line)]
        parts = [line[start:end] for start, end in itertools.pairwise(edges)]
        parts[::2] = [re.sub(r"[a-z]{7,}", r"\g<0> \g<0>", part).translate(ACCENTS) for part in parts[::2]]
        return "".join(parts)

    return [Result(changed(line)) for line in lines]


def with_model(model: str) -> Translate:
    import raynmt

    translator = raynmt.load(model)
    return lambda lines: [Result(best.text, best.warnings) for (best,) in translator.search(lines, beam=1)]


def translate(source: Path, output: Path, translator: Translate, target: str | None) -> Written:
    file = DocumentFile.read(source, Languages(None, target))
    written = file.document.translate(translator)
    output.write_bytes(file.encode(written.text))
    return written


def empty_catalogue(source: Path, output: Path, as_template: bool = False) -> None:
    """A template has no language, and no rule for plurals."""
    catalogue = polib.pofile(str(source))
    for entry in catalogue:
        entry.msgstr, entry.msgstr_plural = "", dict.fromkeys(entry.msgstr_plural, "")
    if as_template:
        catalogue.metadata |= {"Language": "", "Plural-Forms": "nplurals=INTEGER; plural=EXPRESSION;"}
    catalogue.save(str(output))


def text_of(file: Path) -> str:
    document = DocumentFile.read(file, Languages())
    return file.read_bytes().decode(document.encoding).removeprefix("\ufeff")


def check_copy(kind: str, source: Path, output: Path) -> dict[str, bool]:
    """A file with open units gets their copies, so then the units that were done are compared."""
    names_target = re.search(rb'(trgLang|target-language)=|"Language: \w', source.read_bytes())
    translate(source, output, copying, "fr" if kind in ("po", "xlf") and not names_target else None)
    is_same = source.read_bytes() == output.read_bytes()
    if kind == "po" and not is_same:
        done = {(each.msgctxt, each.msgid): each for each in polib.pofile(str(output))}
        old = [each for each in polib.pofile(str(source)) if each.translated()]
        return {"same after copying": all(str(each) == str(done[each.msgctxt, each.msgid]) for each in old)}
    if kind == "xlf" and not is_same:
        old, new = (
            Counter("".join(target.itertext()) for _, target in structure.xliff_pairs(file.read_bytes()))
            for file in (source, output)
        )
        return {"same after copying": not any(text.strip() for text in old - new)}
    return {"same after copying": is_same, "same bytes": is_same}


def check_structure(kind: str, source: Path, output: Path, schemas: structure.Schemas) -> dict[str, bool]:
    before, after = source.read_bytes(), output.read_bytes()
    if kind == "html":
        return {"same structure": structure.html_structure(before) == structure.html_structure(after)}
    if kind == "po":
        checks = {"same structure": structure.catalogue_structure(source) == structure.catalogue_structure(output)}
        is_template = b"INTEGER" in before or b"CHARSET" in before
        return checks | (
            {"valid": structure.passes_msgfmt(output)} if is_template or structure.passes_msgfmt(source) else {}
        )
    if kind == "xlf":
        codes = [list(map(structure.inline_codes, pair)) for pair in structure.xliff_pairs(after)]
        is_same = structure.xliff_structure(before) == structure.xliff_structure(after)
        checks = {"same structure": is_same and all(own == other for own, other in codes)}
        return checks | ({"valid": schemas.accept(after)} if schemas.accept(before) else {})
    read = structure.markdown_structure if kind == "md" else structure.subtitle_structure
    return {"same structure": read(text_of(source)) == read(text_of(output))}


def main() -> None:
    parser = arguments(__doc__, data=False)
    parser.add_argument("files", nargs="+", type=Path, help="files, or folders to search")
    parser.add_argument("--schemas", type=Path, required=True, help="a folder with the schemas of XLIFF 1.2 and 2.0")
    parser.add_argument("--model", help="translates into French greedily, in place of pseudo-localisation")
    parser.add_argument("--as-template", metavar="LANGUAGE", help="make catalogues into templates for this language")
    parser.add_argument("--largest", type=int, default=100_000, help="larger files are skipped, to save time")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    schemas, translator = structure.Schemas(options.schemas), with_model(options.model) if options.model else pseudo
    found = (file for each in options.files for file in (sorted(each.rglob("*")) if each.is_dir() else [each]))
    files = {file.read_bytes(): file for file in found if file.is_file() and is_document(f"a{file.suffix}")}
    files = {data: file for data, file in files.items() if len(data) <= options.largest}
    totals: dict[str, Counter] = defaultdict(Counter)
    for number, file in enumerate(files.values()):
        kind = KINDS.get(file.suffix[1:].lower(), file.suffix[1:].lower())
        source, emptied, output = (
            file,
            options.out / f"{number}.empty{file.suffix}",
            options.out / f"{number}.{file.name}",
        )
        template_for = options.as_template or ("fr" if file.suffix == ".pot" else None)
        target = {"po": template_for, "xlf": "fr"}.get(kind)
        try:
            checks = check_copy(kind, file, output)
            if kind == "po":
                empty_catalogue(file, source := emptied, as_template=bool(options.as_template))
            elif kind == "xlf":
                (source := emptied).write_bytes(structure.without_targets(file.read_bytes()))
            written = translate(source, output, translator, target)
            checks |= check_structure(kind, source, output, schemas)
        except (InputError, OSError, etree.XMLSyntaxError) as error:
            totals[kind]["refused" if isinstance(error, InputError) else "unreadable for the peer"] += 1
            print(error if isinstance(error, InputError) else f"{file}: {error}")
            continue
        rejected = sum(each.is_rejected for each in written.translations.values())
        totals[kind].update({"files": 1, "segments": len(written.translations), "left untranslated": rejected})
        totals[kind].update(f"{name}: {'yes' if passed else 'NO'}" for name, passed in checks.items())
        if rejected or not all(checks.values()):
            print(f"{file} -> {output.name}: {rejected} left untranslated, {checks}")
    print(report := json.dumps(totals, indent=2))
    (options.out / "totals.json").write_text(report + "\n")


if __name__ == "__main__":
    main()
