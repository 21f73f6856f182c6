"""The page of a study's run, and how other runs of it compare."""

from collections.abc import Sequence
from functools import partial

from starlette.responses import Response

from shotmill.bench.compare import compare
from shotmill.bench.figures import plot_study
from shotmill_flows.service.page.responses import FIGURE_SUFFIXES, Page, exported
from shotmill_flows.service.page.stores import Store
from shotmill_flows.tables.studies import changes_table, study_table


def respond(stores: Sequence[Store], suffix: str, page: Page) -> Response:
    store, *others = stores
    dataset = store.load()
    if suffix in FIGURE_SUFFIXES:
        return page.figure(partial(plot_study, dataset), store.name, suffix)
    if suffix:
        return exported(dataset, store.name, suffix)
    return page.html(
        "study.html",
        title=store.name,
        store=store,
        findings=dataset.attrs.get("findings", ()),
        table=study_table(dataset),
        changes={other.name: changes_table(compare(dataset, other.load())) for other in others},
    )
