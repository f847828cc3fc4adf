"""The current schema. A change here needs a migration. Sources, paths and reasons are JSON strings, like records.

Rows are read in the order of their `stamp`, and then of their run. A stamp is the time in microseconds, or one more
than the store's latest if that is later. So a row comes after all that its writer could have read, whatever the
clocks say, and keeps its place in any store that it is merged into.
"""

from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Index, Integer, MetaData, Table, Text

metadata = MetaData()

clock = Table("clock", metadata, Column("stamp", BigInteger, nullable=False))  # one row, with the latest
environments = Table(
    "environments",
    metadata,
    Column("key", Text, primary_key=True),
    Column("record", Text, nullable=False),
)
definitions = Table(
    "definitions",
    metadata,
    Column("key", Text, primary_key=True),
    Column("record", Text, nullable=False),
)
kernels = Table(
    "kernels",
    metadata,
    Column("id", Text, primary_key=True),
    Column("source", Text, nullable=False),
    Column("imports", Text, nullable=False),
)
runs = Table(
    "runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("stamp", BigInteger, nullable=False),
    Column("started", Double, nullable=False),
    Column("command", Text, nullable=False),
    Column("task", Text, nullable=False, index=True),
    Column("task_path", Text, nullable=False),
    Column("definition", Text, ForeignKey("definitions.key"), nullable=False),
    Column("environment", Text, ForeignKey("environments.key"), nullable=False),
    Column("timeout", Double, nullable=False),
)
entries = Table(  # a kernel as one run met it
    "entries",
    metadata,
    Column("run", Text, ForeignKey("runs.id"), primary_key=True),
    Column("kernel", Text, ForeignKey("kernels.id"), primary_key=True),
    Column("stamp", BigInteger, nullable=False),
    Column("origin", Text, nullable=False),
    Column("trusted", Boolean, nullable=False),
    Column("path", Text),
    Column("pythonpath", Text, nullable=False),
    Column("parents", Text, nullable=False),
)
results = Table(
    "results",
    metadata,
    Column("run", Text, ForeignKey("runs.id"), primary_key=True),
    Column("number", Integer, primary_key=True),  # within its run, so that stores can be merged
    Column("stamp", BigInteger, nullable=False),
    Column("created", Double, nullable=False),
    Column("kind", Text, nullable=False),
    # These repeat parts of the record, so that a reader can choose which records to decode.
    Column("kernel", Text, ForeignKey("kernels.id")),
    Column("workload", Text),
    Column("trusted", Boolean),
    Column("status", Text),
    Column("stage", Text),
    Column("reason", Text),
    Column("us", Double),
    Column("high", Double),
    Column("slot", Text),
    Column("cell", Text),
    Column("record", Text, nullable=False),
    Index("ix_results_gists", "run", "kind", "status", "stamp", "slot", "trusted", "cell", "us", "high"),
    Index("ix_results_stamp", "stamp"),
)
journal = Table(  # apart from the results, so that reading those never passes over prompts
    "journal",
    metadata,
    Column("run", Text, ForeignKey("runs.id"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("stamp", BigInteger, nullable=False),
    Column("created", Double, nullable=False),
    Column("kind", Text, nullable=False),
    Column("record", Text, nullable=False),
)
