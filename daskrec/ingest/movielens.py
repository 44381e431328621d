"""Fetch the MovieLens data sets from GroupLens, their publisher."""

import hashlib
import logging
import math
import shutil
import zipfile
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, NamedTuple
from urllib.request import urlopen

from daskrec import engine
from daskrec.errors import SettingError, StoreError
from daskrec.ingest.log import Log
from daskrec.ingest.read import read_log
from daskrec.storage.outputs import PathLike, StorePath, failing_clearly

if TYPE_CHECKING:
    import pandas as pd

PUBLISHER = "https://files.grouplens.org/datasets/movielens"
CHUNK = 1 << 20
TIMEOUT = 60  # seconds without an answer


class Edition(NamedTuple):
    size: int
    sha256: str
    files: tuple[str, ...] = ("ratings.csv", "movies.csv")  # the ratings, then the films


# Sizes and checksums as TensorFlow Datasets records them, in tensorflow_datasets/url_checksums/movielens.txt.
EDITIONS = {
    "100k": Edition(
        4_924_029, "50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229", ("u.data", "u.item", "u.genre")
    ),
    "1m": Edition(
        5_917_549, "a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20", ("ratings.dat", "movies.dat")
    ),
    "20m": Edition(198_702_078, "96f243c338a8665f6bcc89c53edf6ee39162a846940de6b7c8c48aeada765ff3"),
    "25m": Edition(261_978_986, "8b21cfb7eb1706b4ec0aac894368d90acf26ebdfb6aced3ebd4ad5bd1eb9c6aa"),
    "latest-small": Edition(978_202, "696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436"),
}


@dataclass(frozen=True)
class MovieLens:
    """One edition on the local disk. `folder` has all its files, and a README with the terms of use."""

    name: str
    folder: Path

    @property
    def ratings(self) -> Log:
        """The ratings with their times, as a lazy Log."""
        return read_log(self.folder / EDITIONS[self.name].files[0], user=0, item=1, rating=2, time=3)

    @property
    def movies(self) -> "pd.DataFrame":
        """Each film's title and its genres, joined by |, indexed by id."""
        import pandas as pd

        path = self.folder / EDITIONS[self.name].files[1]
        if path.suffix == ".csv":
            rows = pd.read_csv(path, keep_default_na=False, dtype=str).to_numpy().tolist()
        elif path.suffix == ".dat":
            rows = _fields(path, "::")
        else:  # five facts, then a flag for each genre
            genres = [genre for genre, _ in _fields(self.folder / "u.genre", "|")]
            rows = [
                [*row[:2], "|".join(genre for genre, flag in zip(genres, row[5:], strict=True) if flag == "1")]
                for row in _fields(path, "|")
            ]
        return pd.DataFrame(rows, columns=["item", "title", "genres"]).astype({"item": "int64"}).set_index("item")


def _fields(path: Path, separator: str) -> list[list[str]]:
    return [line.split(separator) for line in path.read_text("latin-1").split("\n") if line]


def fetch_movielens(name: str = "100k", folder: PathLike = "data", *, url: str = PUBLISHER) -> MovieLens:
    """Download an edition of MovieLens, check its SHA-256 and unpack it as `folder`/ml-`name`, unless it is there.

    name: "100k", "1m", "20m", "25m" or "latest-small".
    url: the folder that has ml-`name`.zip, for a mirror. A zip of that name in `folder` is checked and used instead.

    GroupLens allows research use, and commercial use only with its permission. See the README that comes with the data.
    """
    short = str(name).lower().removeprefix("ml-")
    if (edition := EDITIONS.get(short)) is None:
        raise SettingError(f"There is no MovieLens edition {name!r}. The editions are {', '.join(EDITIONS)}.")
    if not (store_path := StorePath(folder)).local:
        raise SettingError(f"MovieLens is unpacked on a local disk, which {store_path} is not.")
    target = Path(store_path.path, f"ml-{short}")
    if not target.exists():
        with failing_clearly(store_path):
            target.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(".partial", f".{target.name}.", target.parent) as work:
                _unpack(edition, target, f"{url.rstrip('/')}/{target.name}.zip", Path(work))
    if missing := [file for file in edition.files if not (target / file).is_file()]:
        raise StoreError(f"{target} exists, but has no {missing[0]}. Move it away, or name another folder.")
    return MovieLens(short, target)


def _unpack(edition: Edition, target: Path, url: str, work: Path) -> None:
    """Unpack the archive, so that the folder appears whole or not at all."""
    archive = by_hand = target.with_name(f"{target.name}.zip")
    if not by_hand.is_file():
        archive = work / by_hand.name
        _download(url, edition.size, archive, f"Try again, or download it yourself and save it as {by_hand}.")
    with archive.open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
    if found != edition.sha256:
        raise StoreError(
            f"{by_hand if archive is by_hand else url} has the SHA-256 checksum {found}, not {edition.sha256}. "
            "It is damaged or a different release, so it was not unpacked."
        )
    with zipfile.ZipFile(archive) as opened:
        opened.extractall(work)
    if not target.exists():  # another process may have fetched it meanwhile
        shutil.move(work / target.name, target)
    logging.getLogger("daskrec").info("MovieLens is in %s. Its README has the terms of use.", target)


def _download(url: str, size: int, path: Path, remedy: str) -> None:
    """Download the archive. Reading stops beyond `size`, which fails the checksum anyway."""
    with engine.stage(f"download {path.stem}", math.ceil(size / CHUNK)) as progress, path.open("wb") as file:
        try:
            with urlopen(url, timeout=TIMEOUT) as response:
                while file.tell() <= size and (chunk := response.read(CHUNK)):
                    file.write(chunk)
                    progress.advance()
        except (OSError, HTTPException, ValueError) as error:
            raise StoreError(f"Cannot download {url} ({error}). {remedy}") from error
        if file.tell() < size:
            raise StoreError(f"{url} sent {file.tell():,} bytes, where there should be {size:,}. {remedy}")
