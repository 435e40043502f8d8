"""Stand-ins for the people who fill in worklists, and the ways their spreadsheets save them."""

import threading
from contextlib import contextmanager

import polars as pl

from tests.support import CODEBOOK, frame

BOOK = 'id = "id"\n' + CODEBOOK.replace("[-4, 4]", "[-9, 9]")
ON_DEMAND = "--codebook book.toml --id-column id --worklist {}-labels"


def with_ids(size, seed=0, noise=0.02):
    ids = pl.Series("id", [f"{1000 * seed + 7 * row + 1:07}" for row in range(size)])
    return frame(size, seed, noise).insert_column(0, ids)


def unlabelled(table):
    return table.with_columns(label=pl.lit(None, pl.String))


def ids_in(path):
    return pl.read_csv(path, infer_schema=False)["id"].to_list()


def _text(path, lines, separator=",", encoding="utf-8", end="\n"):
    path.write_bytes("".join(separator.join(line) + end for line in lines).encode(encoding))


def plain(path, answers):
    _text(path, [("id", "label"), *answers])


def semicolons_and_capitals(path, answers):
    lines = [("ID", "Label"), *((i.lstrip("0"), f"{label.upper()} ") for i, label in answers)]
    _text(path, lines, ";", "utf-8-sig", "\r\n")


def unicode_text_in_another_order(path, answers):
    lines = [("label", "id", "notes"), *((label, i, "été") for i, label in reversed(answers))]
    _text(path.with_suffix(".txt"), lines, "\t", "utf-16", "\r\n")


def workbook(path, answers):
    rows = [(int(i), label.title() or None) for i, label in answers]
    pl.DataFrame(rows, ["id", "label"], orient="row").write_excel(path.with_suffix(".xlsx"))


SAVES = [plain, semicolons_and_capitals, unicode_text_in_another_order, workbook]


class Labeller:
    """Knows a table's true labels, and remembers every id that it was asked about."""

    def __init__(self, folder, table):
        self.folder, self.truth = folder, dict(zip(table["id"], table["label"], strict=True))
        self.asked, self._done = [], set()

    def waiting(self):
        return sorted(set(self.folder.glob("batch-*.csv")) - self._done)

    def fill(self):
        for path in self.waiting():
            self.asked += (ids := ids_in(path))
            SAVES[len(self._done) % len(SAVES)](path, [(i, self.truth[i]) for i in ids])
            self._done.add(path)


@contextmanager
def at_work(labellers):
    stopped = threading.Event()

    def work():
        while not stopped.wait(0.05):
            for labeller in labellers:
                labeller.fill()

    (thread := threading.Thread(target=work)).start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
