"""Printing the heads of the audit's queues."""

import pandas as pd

from rcf_jax.errors import printable
from rcf_jax.reports import terminal

_SHOWN = 10


def print_queues(
    heading: str, users: pd.DataFrame, items: pd.DataFrame, rows: pd.DataFrame, sifted: bool
) -> None:
    exception = ", except that of a row" if sifted else ""
    print(f"\n{printable(heading)}.")
    print(f"A suspicion ranks, and is not a probability{exception}.")
    queues = {
        "Users who look planted": (users, ["user"]),
        "Items that look pushed or nuked": (items, ["item"]),
        "Rows that look like honest noise": (rows, ["user", "item"]),
    }
    for title, (queue, ids) in queues.items():
        head = queue[queue["flagged"]].head(_SHOWN)[[*ids, "suspicion", "reason"]]
        print(f"\n{title}{'' if len(head) else ': none'}")
        if len(head):
            cells = head.assign(suspicion=head["suspicion"].map("{:.2f}".format))
            terminal.print_grid([list(cells), *cells.to_numpy().tolist()])
