"""Keyset pagination, newest first, so that a late page costs no more than the first."""

from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import Select
from sqlalchemy.orm import InstrumentedAttribute, Session

from mixcore_api.db.tables import Listed

Row = TypeVar("Row", bound=Listed)


@dataclass(frozen=True)
class PageRange:
    limit: int
    before: int | None

    def read(
        self, session: Session, query: Select[Row], number: InstrumentedAttribute[int]
    ) -> tuple[list[Row], str | None]:
        """The rows in this window, and the cursor of the next."""
        if self.before is not None:
            query = query.where(number < self.before)
        rows = session.scalars(query.order_by(number.desc()).limit(self.limit + 1)).all()
        shown = list(rows[: self.limit])
        return shown, str(shown[-1].number) if len(rows) > self.limit else None
