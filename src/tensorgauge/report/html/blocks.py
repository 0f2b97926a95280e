"""A Document's text and tables as markup."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from tensorgauge.report.document import Bar, Block, Table, Text
from tensorgauge.report.html.shell import escape

_LONGEST_FIGURE = 24  # characters that a tile has room for


class _Section(NamedTuple):
    table: Table | None
    remarks: list[Text]


def card(title: str, markup: str, id: str = "") -> str:
    heading = f"<h2>{escape(title)}</h2>" if title else ""
    attribute = f' id="{id}"' if id else ""
    return f'<section class="card"{attribute}>{heading}{markup}</section>'


def render_blocks(blocks: Iterable[Block], *, gaps_first: bool = False) -> str:
    """With `gaps_first`, the table of gaps moves up to follow the verdict and the totals."""
    sections = _sections(blocks)
    gaps = [s for s in sections if s.table and s.table.title.startswith("Gaps (")]
    if gaps_first and len(gaps) == 1 and gaps[0] is not sections[0]:
        sections.remove(gaps[0])
        sections.insert(1, gaps[0])
    return f'<div class="blocks">{"".join(map(_section, sections))}</div>'


def _sections(blocks: Iterable[Block]) -> list[_Section]:
    """A remark stays with the table before it. A verdict stands alone."""
    sections: list[_Section] = []
    for block in blocks:
        if isinstance(block, Table):
            sections += [_Section(block, [])] if block.rows else []
        elif sections and not (sections[-1].table and block.tone in ("good", "bad")):
            sections[-1].remarks.append(block)
        else:
            sections.append(_Section(None, [block]))
    return sections


def _section(section: _Section) -> str:
    table = section.table
    lines = "\n".join(f'<p class="{text.tone}">{escape(text.text)}</p>' for text in section.remarks)
    remarks = f'<div class="remarks">{lines}</div>' if lines else ""
    if table is None:
        return remarks
    if _is_figures(table):
        return f'<div class="tiles">{"".join(map(_tile, table.rows))}</div>{remarks}'
    return card(table.title, f'<div class="scroll">{_table(table)}</div>{remarks}')


def _is_figures(table: Table) -> bool:
    """Whether it is totals: each row a label, a short figure, and perhaps some detail."""
    return (
        table.title in ("", "Totals")
        and len(table.columns) > 1
        and not any(column.title for column in table.columns)
        and all(isinstance(cell, str) for row in table.rows for cell in row)
        and all(len(str(row[1])) <= _LONGEST_FIGURE for row in table.rows)
    )


def _tile(row: Iterable[str | Bar]) -> str:
    label, figure, *details = map(str, row)
    lines = "".join(f'<p class="quiet">{escape(detail)}</p>' for detail in details if detail)
    heading = f'<h2>{escape(label)}</h2><div class="figure">{escape(figure)}</div>'
    return f'<div class="card tile">{heading}{lines}</div>'


def _table(table: Table) -> str:
    kinds = [column.kind for column in table.columns]
    head = ""
    if any(column.title for column in table.columns):
        titles = (f'<th scope="col" class="{c.kind}">{escape(c.title)}</th>' for c in table.columns)
        head = f"<thead><tr>{''.join(titles)}</tr></thead>"
    rows = "\n".join(f"<tr>{''.join(map(_cell, row, kinds))}</tr>" for row in table.rows)
    return f'<table class="{"" if head else "figures"}">{head}<tbody>{rows}</tbody></table>'


def _cell(cell: str | Bar, kind: str) -> str:
    if isinstance(cell, str):
        return f'<td class="{kind}">{escape(cell)}</td>'
    bar = f'<i style="width:{cell.length:.1%}"></i>'
    return f'<td class="share"><span>{cell.share:.1%}</span><span class="bar">{bar}</span></td>'
