"""Reads a ROS 2 .db3 file, which is an SQLite database."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from beamtrack_collector.bags.messages import Topic
from beamtrack_collector.bags.storage.batches import Batch, ShareRead, TopicFilter

ROWS_AT_ONCE = 5000


def read_db3(path: Path, wanted: TopicFilter, progress: ShareRead) -> Iterator[Batch]:
    with ExitStack() as stack:
        log, options = Path(f"{path}-wal"), "immutable=1"
        if log.is_file() and log.stat().st_size:
            # SQLite changes both files when it reads a write-ahead log, so it is given copies.
            folder = stack.enter_context(TemporaryDirectory())
            shutil.copyfile(log, Path(folder, log.name))
            path, options = shutil.copyfile(path, Path(folder, path.name)), "mode=rw"
        db = stack.enter_context(
            closing(sqlite3.connect(f"{path.resolve().as_uri()}?{options}", uri=True))
        )
        if path.stat().st_size % db.execute("PRAGMA page_size").fetchone()[0]:
            raise ValueError("its last page is cut short")
        declared = db.execute("SELECT id, name, type FROM topics")
        topics = {number: Topic(name, kind, ros1=False) for number, name, kind in declared}
        topics = {number: topic for number, topic in topics.items() if wanted(topic)}
        (last_row,) = db.execute("SELECT max(rowid) FROM messages").fetchone()
        cursor = db.execute(
            "SELECT rowid, topic_id, timestamp, data FROM messages"
            f" WHERE topic_id IN ({', '.join('?' * len(topics))})",
            list(topics),
        )
        while rows := cursor.fetchmany(ROWS_AT_ONCE):
            batches = {number: Batch(topic, [], []) for number, topic in topics.items()}
            for _, number, recorded, message in rows:
                batches[number].recorded.append(recorded)
                batches[number].messages.append(message)
            latest_row, *_ = rows[-1]
            progress(latest_row / last_row)
            yield from batches.values()
