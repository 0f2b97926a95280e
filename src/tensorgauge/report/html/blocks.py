"""A Document's text and tables as markup."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby

from tensorgauge.report.document import Bar, Block, Table, Text
from tensorgauge.report.html.shell import escape


def card(title: str, markup: str, id: str = "") -> str:
    heading = f"<h2>{escape(title)}</h2>" if title else ""
    attribute = f' id="{id}"' if id else ""
    return f'<section class="card"{attribute}>{heading}{markup}</section>'


def render_blocks(blocks: Iterable[Block]) -> str:
    return "\n".join(_sections(b for b in blocks if isinstance(b, Text) or b.rows))


def _sections(blocks: Iterable[Block]) -> Iterator[str]:
    for kind, run in groupby(blocks, type):
        markup = "\n".join(_text(b) if isinstance(b, Text) else _table(b) for b in run)
        yield f'<div class="remarks">{markup}</div>' if kind is Text else markup


def _text(text: Text) -> str:
    return f'<p class="{text.tone}">{escape(text.text)}</p>'


def _table(table: Table) -> str:
    kinds = [column.kind for column in table.columns]
    head = ""
    if any(column.title for column in table.columns):
        titles = (f'<th scope="col" class="{c.kind}">{escape(c.title)}</th>' for c in table.columns)
        head = f"<thead><tr>{''.join(titles)}</tr></thead>"
    rows = "\n".join(f"<tr>{''.join(map(_cell, row, kinds))}</tr>" for row in table.rows)
    markup = f'<table class="{"" if head else "figures"}">{head}<tbody>{rows}</tbody></table>'
    return card(table.title, f'<div class="scroll">{markup}</div>')


def _cell(cell: str | Bar, kind: str) -> str:
    if isinstance(cell, str):
        return f'<td class="{kind}">{escape(cell)}</td>'
    bar = f'<i style="width:{min(max(cell.share, 0), 1):.1%}"></i>'
    return f'<td class="share"><span>{cell.share:.1%}</span><span class="bar">{bar}</span></td>'
