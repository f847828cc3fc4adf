"""The first format."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.bulk_insert(op.create_table("clock", _stamp()), [{"stamp": 0}])
    for name in ("environments", "definitions"):
        op.create_table(name, sa.Column("key", sa.Text, primary_key=True), _text("record"))
    op.create_table("kernels", sa.Column("id", sa.Text, primary_key=True), _text("source"), _text("imports"))
    op.create_table(
        "runs",
        sa.Column("id", sa.Text, primary_key=True),
        _stamp(),
        sa.Column("started", sa.Double, nullable=False),
        _text("command"),
        _text("task"),
        _text("task_path"),
        _text("definition", sa.ForeignKey("definitions.key")),
        _text("environment", sa.ForeignKey("environments.key")),
        sa.Column("timeout", sa.Double, nullable=False),
    )
    op.create_table(
        "entries",
        _text("run", sa.ForeignKey("runs.id")),
        _text("kernel", sa.ForeignKey("kernels.id")),
        _stamp(),
        _text("origin"),
        sa.Column("trusted", sa.Boolean, nullable=False),
        sa.Column("path", sa.Text),
        _text("pythonpath"),
        _text("parents"),
        sa.PrimaryKeyConstraint("run", "kernel"),
    )
    op.create_table(
        "results",
        _text("run", sa.ForeignKey("runs.id")),
        sa.Column("number", sa.Integer, nullable=False),
        _stamp(),
        sa.Column("created", sa.Double, nullable=False),
        _text("kind"),
        sa.Column("kernel", sa.Text, sa.ForeignKey("kernels.id")),
        sa.Column("workload", sa.Text),
        sa.Column("trusted", sa.Boolean),
        sa.Column("status", sa.Text),
        sa.Column("stage", sa.Text),
        sa.Column("reason", sa.Text),
        sa.Column("us", sa.Double),
        sa.Column("high", sa.Double),
        sa.Column("slot", sa.Text),
        sa.Column("cell", sa.Text),
        _text("record"),
        sa.PrimaryKeyConstraint("run", "number"),
    )
    op.create_table(
        "journal",
        _text("run", sa.ForeignKey("runs.id")),
        sa.Column("number", sa.Integer, nullable=False),
        _stamp(),
        sa.Column("created", sa.Double, nullable=False),
        _text("kind"),
        _text("record"),
        sa.PrimaryKeyConstraint("run", "number"),
    )
    op.create_index("ix_runs_task", "runs", ["task"])
    op.create_index("ix_results_stamp", "results", ["stamp"])
    gist = ["run", "kind", "status", "stamp", "slot", "trusted", "cell", "us", "high"]
    op.create_index("ix_results_gists", "results", gist)


def _text(name: str, *constraints: sa.ForeignKey) -> sa.Column[str]:
    return sa.Column(name, sa.Text, *constraints, nullable=False)


def _stamp() -> sa.Column[int]:
    return sa.Column("stamp", sa.BigInteger, nullable=False)
