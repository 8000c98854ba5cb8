"""A store at a URL. A server that fails for a moment must not end hours of training."""

import asyncio
from typing import Any

from zarr.core.buffer import Buffer
from zarr.storage import FsspecStore, WrapperStore

from sominfer.errors import SominferError

PAUSES_S = (0.5, 1, 2, 4, 8, 16, 30)


class PatientStore(WrapperStore[FsspecStore]):
    """Tries each read again, for a minute."""

    async def get(self, key: str, *given: Any, **named: Any) -> Buffer | None:
        pauses_s = iter(PAUSES_S)
        while True:
            try:
                return await self._store.get(key, *given, **named)
            except Exception as error:  # each protocol's package has its own
                pause_s = None if _is_refusal(error) else next(pauses_s, None)
                if pause_s is None:
                    raise SominferError(
                        f"{self._store.path}/{key}: cannot be read: {error}. Check the address, "
                        "the server and your access to it, then run this again."
                    ) from None
            await asyncio.sleep(pause_s)


def open_url(url: str) -> PatientStore:
    return PatientStore(FsspecStore.from_url(url, read_only=True))


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, PermissionError) or getattr(error, "status", 0) in (400, 401, 403)
