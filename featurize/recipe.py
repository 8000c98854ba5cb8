"""A recipe: rows of the table of signals, each with its settings. Stores and models keep theirs."""

import inspect
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from pydantic import JsonValue
from typing_extensions import TypedDict

from sominfer.errors import SominferError, choices
from sominfer.featurize.forms import FORMS, Form
from sominfer.featurize.signals import SIGNALS, Role, SignalKind
from sominfer.settings import validate

Blocks = dict[str, dict[str, JsonValue]]


class SavedRow(TypedDict):
    title: str
    form: str
    roles: list[str]
    unit: str
    prefixes: str


@dataclass(frozen=True)
class Recipe:
    """By default, every kind in the table with its own settings."""

    kinds: tuple[SignalKind, ...] = field(default_factory=lambda: tuple(SIGNALS))

    @classmethod
    def from_blocks(
        cls, blocks: Mapping[str, object], origin: object, leads: tuple[str, ...] = ()
    ) -> Self:
        """The table with a features file's settings. A further lead starts from its kind's."""
        for name in map(str, blocks):
            # One features file serves several cohorts, so it may name a lead that this one lacks.
            if not any(name == kind.name or kind.is_further(name) for kind in SIGNALS):
                names = [kind.name for kind in SIGNALS]
                raise SominferError(f"{origin}: {name}: unknown key. {choices(name, names)}")
        own = [_changed(kind, blocks, origin) for kind in SIGNALS]
        further = (kind.for_lead(lead) for lead in leads for kind in own)
        return cls((*own, *(_changed(kind, blocks, origin) for kind in further if kind)))

    @classmethod
    def from_saved(
        cls, blocks: Blocks, rows: Mapping[str, SavedRow] | None, origin: object
    ) -> Self:
        """What `blocks` and `rows` gave. Format 1 has no rows, and only kinds of the table."""
        saved = rows or cls().rows()
        kinds = []
        for name, block in blocks.items():
            row = saved[name]
            if row["form"] not in FORMS:
                raise SominferError(
                    f'{origin}: its {name} has the form "{row["form"]}", which this sominfer does '
                    "not know. Upgrade sominfer."
                )
            kind = FORMS[row["form"]]
            form = validate(kind, kind.repairs | kind.additions | block, f"{origin}: {name}")
            roles = tuple(map(Role, row["roles"]))
            kinds.append(SignalKind(name, row["title"], form, roles, row["unit"], row["prefixes"]))
        return cls(tuple(kinds))

    def blocks(self) -> Blocks:
        return {kind.name: kind.form.model_dump(mode="json") for kind in self.kinds}

    def rows(self) -> dict[str, SavedRow]:
        return {
            kind.name: SavedRow(
                title=kind.title,
                form=type(kind.form).__name__,
                roles=[role.name for role in kind.roles],
                unit=kind.unit,
                prefixes=kind.prefixes,
            )
            for kind in self.kinds
        }

    @cached_property
    def signals(self) -> dict[str, SignalKind]:
        return {kind.name: kind for kind in self.kinds}

    @cached_property
    def roles(self) -> dict[str, tuple[Role, SignalKind]]:
        """Each role, with the first kind that is made from it."""
        found: dict[str, tuple[Role, SignalKind]] = {}
        for kind in self.kinds:
            for role in kind.roles:
                found.setdefault(role.name, (role, kind))
        return found

    @cached_property
    def traces(self) -> dict[str, SignalKind]:
        """The rows of all the masks, each with its kind."""
        return {trace: kind for kind in self.kinds for trace in kind.traces}

    def role_of(self, trace: str) -> str:
        kind = self.traces[trace]
        return kind.roles[kind.traces.index(trace)].name

    def only(self, names: Collection[str]) -> Self:
        return replace(self, kinds=tuple(kind for kind in self.kinds if kind.name in names))

    @property
    def sources(self) -> dict[str, list[str]]:
        """The first signal that is made from each set of channels, with all that are."""
        by_roles: dict[tuple[str, ...], list[str]] = {}
        for kind in self.kinds:
            by_roles.setdefault(tuple(role.name for role in kind.roles), []).append(kind.name)
        return {names[0]: names for names in by_roles.values()}

    def joined(self, others: Iterable["Recipe"]) -> Self:
        """With the signals that only the others have."""
        signals = dict(self.signals)
        for other in others:
            signals |= {name: kind for name, kind in other.signals.items() if name not in signals}
        return replace(self, kinds=tuple(signals.values()))

    def differences(self, other: "Recipe") -> list[str]:
        """Each setting of a signal that both have in which this one differs from the other."""
        theirs = other.blocks()
        return [
            f"{name}.{key} is {value}, not {theirs[name].get(key)}"
            for name, block in self.blocks().items()
            for key, value in block.items()
            if name in theirs
            and value != theirs[name].get(key)
            and key not in self.signals[name].form.repairs
        ]

    def redefined_since(self, older: "Recipe") -> set[str]:
        """The signals that this one finds by a rule which the older one's release did not have."""
        theirs = older.blocks()
        return {
            name
            for name, block in self.blocks().items()
            for key, off in self.signals[name].form.additions.items()
            if name in theirs and theirs[name][key] == off != block[key]
        }

    def as_yaml(self) -> str:
        """A features file, with a form's comments beside its first block."""
        lines = ["# How samples become features. A change here ingests every recording again."]
        explained: set[type[Form]] = set()
        for name, block in self.blocks().items():
            form = type(self.signals[name].form)
            notes = {key: about.description for key, about in form.model_fields.items()}
            lines += ["", _line(f"{name}:", (inspect.getdoc(form) or "").partition("\n")[0])]
            for key, value in block.items():
                text = f"{value:g}" if isinstance(value, float) else str(value).lower()
                lines.append(_line(f"  {key}: {text}", None if form in explained else notes[key]))
            explained.add(form)
        return "\n".join(lines) + "\n"


def _changed(kind: SignalKind, blocks: Mapping[str, object], origin: object) -> SignalKind:
    block = blocks.get(kind.name) or {}
    content = kind.form.model_dump() | block if isinstance(block, dict) else block
    return replace(kind, form=validate(type(kind.form), content, f"{origin}: {kind.name}"))


def _line(setting: str, comment: str | None) -> str:
    return f"{setting:23} # {comment}" if comment else setting
