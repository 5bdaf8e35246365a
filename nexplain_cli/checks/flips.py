"""`flips`: the share of rows that a new model decides otherwise than the old one."""

from nexplain_cli.checks.explanation_rules import Judge
from nexplain_cli.core.diagnostics import ROWS_LISTED
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.findings import Offenders, Verdict
from nexplain_cli.core.results.groups import FEWEST_ROWS
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.errors import InputError, counted, listed, option, quoted
from nexplain_cli.methods.comparison.flips import Flipping


def limited_flips(old: Model, new: Model, rows: RowStore, limit: float) -> Judge:
    if not new.head.has_logits:
        raise InputError(
            f"it compares decisions, and this is a {new.task} model. For logits, give {option('task', 'classifier')}."
        )

    def run() -> Verdict:
        flips = (found := Flipping(old, new, rows)).flips
        if flips.share <= limit and len(rows) < FEWEST_ROWS:
            raise InputError(f"fewer than {FEWEST_ROWS} rows are no evidence, and there are {len(rows)}. Give more.")
        if not flips.count and set(found.rates[0].values()) <= {0, 1}:
            given = " + ".join(name for name, rate in found.rates[0].items() if rate) or "none"
            raise InputError(
                f"both models give {quoted(given)} to every row, so there is nothing to compare. Check the thresholds "
                "and the rows."
            )
        ways = listed((f"{each['count']:,} from {each['from']} to {each['to']}" for each in flips.directions), 4)
        message = f"{flips.count:,} of {counted(len(rows), 'decision')} flipped" + f": {ways}" * bool(flips.count)
        if old.head.cut != new.head.cut:
            message += f"; the threshold went from {old.head.threshold or 0.5:g} to {new.head.threshold or 0.5:g}"
        offenders, details = Offenders(flips.rows[:ROWS_LISTED], flips.count), {"directions": flips.directions}
        return Verdict(flips.share <= limit, flips.share, limit, "share", message, offenders, details=details)

    return run
