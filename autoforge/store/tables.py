"""The current schema. A change here needs a migration."""

from sqlalchemy import Boolean, Column, Float, ForeignKey, Index, Integer, MetaData, Table, Text

metadata = MetaData()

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
    Column("started", Float, nullable=False),
    Column("command", Text, nullable=False),
    Column("task", Text, nullable=False, index=True),
    Column("task_path", Text, nullable=False),
    Column("definition", Text, ForeignKey("definitions.key"), nullable=False),
    Column("environment", Text, ForeignKey("environments.key"), nullable=False),
    Column("timeout", Float, nullable=False),
)
entries = Table(  # a kernel as one run met it
    "entries",
    metadata,
    Column("run", Text, ForeignKey("runs.id"), primary_key=True),
    Column("kernel", Text, ForeignKey("kernels.id"), primary_key=True),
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
    Column("created", Float, nullable=False),
    Column("kind", Text, nullable=False),
    Column("kernel", Text, ForeignKey("kernels.id")),
    Column("workload", Text),
    Column("status", Text),
    Column("us", Float),
    Column("record", Text, nullable=False),
    Index("ix_results_kernel", "kernel"),
)
journal = Table(  # apart from the results, so that reading those never passes over prompts
    "journal",
    metadata,
    Column("run", Text, ForeignKey("runs.id"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("created", Float, nullable=False),
    Column("kind", Text, nullable=False),
    Column("record", Text, nullable=False),
)
