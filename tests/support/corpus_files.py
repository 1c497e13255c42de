"""Writing small corpora in each format, and reading them as `prepare` does."""

import csv
import io
import json
import re
import shlex
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from raynmt.config.loading import parse_overrides
from raynmt.config.schema import DataConfig
from raynmt.data.formats import ReadOptions, read_pairs

CASES = Path(__file__).parents[1] / "data" / "formats" / "cases"
PITFALLS = CASES / "pitfalls"
EXPECTED = [tuple(pair) for pair in json.loads((CASES / "expected.json").read_text())]


def read(corpus, **keys):
    plain = json.loads(json.dumps(corpus, default=str))
    data = DataConfig(**{"train": plain, "source_lang": "en", "target_lang": "fr"} | keys)
    return list(read_pairs(data.train, ReadOptions.from_config(data, "data.train")))


def saved(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def as_csv(rows, delimiter=","):
    csv.writer(content := io.StringIO(), delimiter=delimiter).writerows(rows)
    return content.getvalue()


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def parquet(records):
    pq.write_table(pa.Table.from_pylist(records), content := io.BytesIO())
    return content.getvalue()


def tmx(units, head='<?xml version="1.0" encoding="UTF-8"?>'):
    variant = '<tuv xml:lang="{}"><seg>{}</seg></tuv>'.format
    body = "".join(f"<tu>{''.join(variant(*each) for each in unit.items())}</tu>" for unit in units)
    return f"{head}<tmx><header/><body>{body}</body></tmx>"


def xlsx(sheets, hidden=()):
    import openpyxl

    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
    workbook.save(content := io.BytesIO())
    return content.getvalue()


def with_part_changed(workbook, old, new):
    """The workbook with some of its XML replaced, for what only Excel writes."""
    with zipfile.ZipFile(io.BytesIO(workbook)) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    assert any(old in part for part in parts.values())
    return zipped({name: part.replace(old, new) for name, part in parts.items()})


def read_as_advised(corpus, message):
    """Read again, with the first overrides in the message pasted into a shell."""
    argument = r"""(?:'data\.\S+=(?:[^']|'"'"')*'|data\.\w+=\w+)"""
    pasted = shlex.split(re.search(rf"{argument}( {argument})*", str(message))[0])
    keys = {key.removeprefix("data."): value for key, value in parse_overrides(pasted).items()}
    return read(keys.pop("train", corpus), **keys)
