"""Machine code kept on disk between processes.

numba's own cache fails on a damaged entry, and two processes can mix up its numbered files. Here
an entry is one file, which is named by all that made it, replaced whole, and checked when read.
"""

import hashlib
import inspect
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, serialize, sigutils

CHECKSUM_BYTES = hashlib.sha256().digest_size


def digest(*parts: Any) -> str:
    """Of things whose repr is all that there is to them."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


class CodeCache(caching.NullCache):
    def __init__(self, folder: Path, key: str) -> None:
        self.folder, self.key = folder, key

    def _file(self, signature: Any, context: Any) -> Path:
        arguments = [str(own) for own in sigutils.normalize_signature(signature)[0]]
        made_by = (numba.__version__, sys.version, context.codegen().magic_tuple())
        return self.folder / f"{digest(self.key, arguments, made_by)[:40]}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            content = self._file(signature, context).read_bytes()
        except OSError:
            return None
        checksum, code = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
        if hashlib.sha256(code).digest() != checksum:
            return None
        context.refresh()
        return compiler.CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # Such code holds addresses that mean nothing to another process.
        if compiled.library.has_dynamic_globals or compiled.lifted:
            return
        code = serialize.dumps(compiled._reduce())
        unfinished = self.folder / f"{uuid.uuid4().hex}.tmp"
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                unfinished.write_bytes(hashlib.sha256(code).digest() + code)
                unfinished.replace(self._file(signature, compiled.target_context))
            finally:
                unfinished.unlink(missing_ok=True)


def cached_jit(function: Callable[..., Any], cache: CodeCache | None, **options: Any) -> Any:
    dispatcher: Any = numba.njit(nogil=True, **options)(function)
    if cache is not None:
        dispatcher._cache = cache
    return dispatcher


def cache_of(function: Any, *modules: Any) -> CodeCache | None:
    """In the folder that numba would choose, until its file or one of `modules` changes."""
    try:
        folder = Path(caching.FunctionCache(function).cache_path)
        sources = [Path(inspect.getfile(own)).read_bytes() for own in (function, *modules)]
    except (RuntimeError, OSError):
        return None
    return CodeCache(folder, digest(function.__qualname__, sources))
